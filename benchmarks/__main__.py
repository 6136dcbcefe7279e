"""Runs every benchmark, or the named ones. A benchmark is a module of this folder that has a `main`.

Each gets a process of its own. To give one options, run it directly: `python -m benchmarks.NAME --help`.
"""

from __future__ import annotations

import argparse
import pkgutil
import pyclbr
import subprocess
import sys
from pathlib import Path

from .results import hardware

FOLDER = Path(__file__).parent


def benchmarks() -> list[str]:
    """Read from the source, since importing them all would load torch."""
    names = [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if not module.name.startswith("_")]
    return [name for name in names if "main" in pyclbr.readmodule_ex(f"benchmarks.{name}")]


if __name__ == "__main__":
    known = benchmarks()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known)}")
    print(hardware())
    broken = []
    for name in names:
        print(f"\n{name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=FOLDER.parent).returncode:
            broken.append(name)
    sys.exit(f"\nthese did not finish: {', '.join(broken)}" if broken else 0)
