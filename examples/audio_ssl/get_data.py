"""Fetches the music of Endgame: Singularity (Max McCracken, CC BY-SA 3.0). Needs Debian's apt-get."""

import subprocess
from pathlib import Path

DATA = Path(__file__).parent / "data"

if not (DATA / "usr").exists():
    DATA.mkdir(exist_ok=True)
    subprocess.run(["apt-get", "download", "singularity-music"], cwd=DATA, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(DATA.glob("*.deb")), DATA], check=True)
