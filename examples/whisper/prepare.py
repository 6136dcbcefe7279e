"""Fetch the English Asterisk prompts from Debian, and write a manifest to train on and one that is held out.

The recordings are by Allison Smith, under CC BY-SA 3.0.
"""

import gzip
import json
import re
import subprocess
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

DATA = Path(__file__).parent / "data"
SOUNDS = "usr/share/asterisk/sounds/en_US_f_Allison"
TRANSCRIPTS = "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
LONGEST_SECONDS = 3  # as in speech.py


def fetch() -> None:
    DATA.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        packages = ["asterisk-core-sounds-en", "asterisk-core-sounds-en-wav"]
        subprocess.run(["apt-get", "download", *packages], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, DATA], check=True)


def write_manifests() -> None:
    rows: dict[str, dict[str, str]] = {"train": {}, "test": {}}
    for line in gzip.decompress((DATA / TRANSCRIPTS).read_bytes()).decode("utf-8-sig").splitlines():
        name, _, text = line.partition(":")
        audio = f"{SOUNDS}/{name}.wav"
        text = re.sub(r"\[.*?\]|\(.*?\)|<.*?>", "", text).strip(" .")  # brackets describe what is not speech
        words = re.findall(r"\w+", text.lower())
        if words and (DATA / audio).is_file() and soundfile.info(DATA / audio).duration <= LONGEST_SECONDS:
            # By the words, so that a prompt which was recorded twice is not on both sides.
            split = "test" if zlib.crc32(" ".join(words).encode()) % 5 == 0 else "train"
            rows[split][audio] = json.dumps({"audio": audio, "text": text}) + "\n"
    for split, lines in rows.items():
        (DATA / f"{split}.jsonl").write_text("".join(lines.values()))
        print(f"{split}.jsonl: {len(lines)} clips")


if __name__ == "__main__":
    if not (DATA / TRANSCRIPTS).exists():
        fetch()
    write_manifests()
