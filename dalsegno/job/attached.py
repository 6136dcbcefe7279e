"""A script's line to the process that started it: a JSON line for each call, and one back where it needs an answer."""

from __future__ import annotations

import json
import os
import shutil
import socket
import threading
from pathlib import Path
from typing import Any

ADDRESS = "DALSEGNO_JOB"  # `PORT:KEY` on the loopback. Unlike a pipe, that also reaches the script's own children.


class Attached:
    def __init__(self, address: str) -> None:
        self._port, _, self._key = address.partition(":")
        self._connect()
        os.register_at_fork(after_in_child=self._forget)
        self._settings = self._ask("settings")

    def settings(self) -> dict[str, Any]:
        return self._settings

    def restored(self) -> Path | None:
        return self._settings["restore"] and Path(self._settings["restore"])

    def begin_checkpoint(self, step: int) -> Path:
        return Path(self._ask("begin_checkpoint", step))

    def abandon_checkpoint(self, step: int) -> None:
        self._ask("abandon_checkpoint", step)

    def end_checkpoint(self, step: int, files: list[str], empty_folders: list[str], seconds: float) -> None:
        self._ask("end_checkpoint", step, files, empty_folders, seconds)

    def log(self, step: int, values: dict[str, float]) -> None:
        if self._settings["kind"] != "run":
            raise RuntimeError("job.log is for training; in evaluation.entry use job.score")
        self._send("log", step, values, answered=False)

    def sample(self, step: int, path: Path, caption: str | None) -> None:
        if place := self._ask("place_sample"):
            shutil.copyfile(path, place)
            self._ask("sample", step, place, path.name, caption)

    def set_total_steps(self, steps: int) -> None:
        self._ask("set_total_steps", steps)

    def should_stop(self, is_signalled: bool) -> bool:
        return self._ask("should_stop", is_signalled)

    def score(self, example: str, name: str, value: float, weight: float, group: str) -> None:
        self._ask("score", example, name, value, weight, group)

    def _connect(self) -> None:
        self._turn = threading.RLock()
        self._socket = socket.create_connection(("127.0.0.1", int(self._port)), timeout=None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(f"{self._key}\n".encode())
        self._answers, self._is_connected = self._socket.makefile("rb"), True

    def _forget(self) -> None:
        self._is_connected = False  # a fork that shared the line would take its parent's answers

    def _send(self, call: str, *arguments: Any, answered: bool) -> bytes:
        if not self._is_connected:
            self._connect()
        with self._turn:
            self._socket.sendall(json.dumps([call, arguments, answered]).encode() + b"\n")
            return self._answers.readline() if answered else b""

    def _ask(self, call: str, *arguments: Any) -> Any:
        if not (line := self._send(call, *arguments, answered=True)):
            raise ConnectionError("the process that started this script is gone")
        result, refusal = json.loads(line)
        if refusal:
            raise ValueError(refusal)
        return result
