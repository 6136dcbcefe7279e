"""Fetch the English and French Asterisk prompts from Debian, and write a manifest for each voice.

The recordings are by Allison Smith and June Wallack, under CC BY-SA 3.0.
"""

import gzip
import json
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

DATA = Path(__file__).parent / "data"
VOICES = {"en": "en_US_f_Allison", "fr": "fr_CA_f_June"}
LONGEST_SECONDS = 2.5  # attention over the long prompts would take most of a CPU's time


def fetch() -> None:
    packages = [f"asterisk-core-sounds-{language}{kind}" for language in VOICES for kind in ("", "-wav")]
    DATA.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", *packages], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, DATA], check=True)


def write_manifest(language: str) -> None:
    transcripts = DATA / f"usr/share/doc/asterisk-core-sounds-{language}/core-sounds-{language}.txt.gz"
    rows = {}
    for line in gzip.decompress(transcripts.read_bytes()).decode("utf-8-sig").splitlines():
        name, _, text = line.partition(":")
        audio = f"usr/share/asterisk/sounds/{VOICES[language]}/{name}.wav"
        text = re.sub(r"\[.*?\]|\(.*?\)|<.*?>", "", text).strip(" .").lower()  # brackets describe what is not speech
        if text and (DATA / audio).is_file() and soundfile.info(DATA / audio).duration <= LONGEST_SECONDS:
            rows[audio] = json.dumps({"audio": audio, "text": text}, ensure_ascii=False) + "\n"
    (DATA / f"{language}.jsonl").write_text("".join(rows.values()), encoding="utf-8")
    print(f"{language}.jsonl: {len(rows)} clips")


def prepare() -> None:
    if not all((DATA / f"{language}.jsonl").exists() for language in VOICES):
        fetch()
        for language in VOICES:
            write_manifest(language)


if __name__ == "__main__":
    prepare()
