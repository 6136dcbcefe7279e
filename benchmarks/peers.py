"""Installs a peer into an environment of its own, under `.peers/`, so that its needs never disturb ours."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parents[1] / ".peers"

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
}


@dataclass(frozen=True)
class Peer:
    name: str
    installs: tuple[str, ...]
    """The arguments of each `pip install` in turn, with versions pinned: `("a==1 b==2", "--no-deps c==3")`."""

    def program(self, name: str = "python") -> Path:
        """A program of its environment, which is made on first use and again when `installs` changes."""
        home = FOLDER / self.name
        stamp, wanted = home / "installed", "\n".join(self.installs)
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"  installing {self.name} into {home}", file=sys.stderr, flush=True)
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            for arguments in self.installs:
                pip = [home / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
                subprocess.run([*pip, *arguments.split()], check=True)
            stamp.write_text(wanted)
        return home / "bin" / name

    @property
    def environment(self) -> dict[str, str]:
        """The variables to run it with."""
        path = os.pathsep.join([str(FOLDER / self.name / "bin"), os.environ["PATH"]])
        return {**os.environ, **NO_TELEMETRY, "PATH": path}
