"""Says why a script failed, from its exit status and the last of its output."""

from __future__ import annotations

import re
import signal
from pathlib import Path

from dalsegno import job
from dalsegno.documents import storable
from dalsegno.wire.journal import Failed

SHOWN_OUTPUT, LONGEST_MESSAGE = 4000, 1000  # characters
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)  # torch's
_TRACEBACK = re.compile(
    r"(?P<aside>^Exception (?:ignored|in thread).*\n)?"
    r"^Traceback \(most recent call last\):\n(?P<frames>(?: .*\n)+)(?P<error>\S.*)",
    re.MULTILINE,
)
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+).*\n(?:    .*\n)*')
_OURS = (f"{Path(job.__file__).parent}/", "/dalsegno/job/")
_WOULD_RECUR = re.compile(
    r"^(Syntax|Indentation|Tab|Import|ModuleNotFound|Memory|Name)Error|out of memory|can't allocate memory"
    r"|No space left on device|Disk quota exceeded"
)
_MISUSE = re.compile(r"^usage: .*\berror: ", re.MULTILINE | re.DOTALL | re.IGNORECASE)  # as argparse and click word it
_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset) by peer|Dist(Network|Backend|Store)Error")


def describe_exit(entry: str, status: int, output: str, folder: Path, rank: int) -> Failed:
    output = _RANK_PREFIX.sub("", storable(output))
    for place in (folder.resolve(), folder):
        output = output.replace(f'File "{place}/', 'File "')
    failed = Failed(cause="crash", message="", traceback=output[-SHOWN_OUTPUT:] or None, rank=rank)
    raised = [found for found in _TRACEBACK.finditer(output) if not found["aside"]]
    if raised and status in (1, -signal.SIGABRT):  # torch may abort while an error ends the interpreter
        _add_traceback(failed, raised[-1], output[raised[-1].start("error") :][:SHOWN_OUTPUT])
    elif status < 0:
        advice = "; if the system did that, it lacked memory" if status == -signal.SIGKILL else ""
        failed.message = f"{entry} was killed on rank {rank} by signal {-status} ({signal.strsignal(-status)}){advice}"
    else:
        last = output.strip().rpartition("\n")[2]
        failed.message = f"{entry} exited with status {status}" + (f": {last}" if last else "")
        if status == 2 and _MISUSE.search(output):
            failed.cause = "fatal"
    failed.message = failed.message[:LONGEST_MESSAGE]
    return failed


def _add_traceback(failed: Failed, raised: re.Match[str], ending: str) -> None:
    def is_ours(frame: re.Match[str]) -> bool:
        return any(part in frame["file"] for part in _OURS)

    error, frames = raised["error"], list(_FRAME.finditer(raised["frames"]))
    shown = [frame for frame in frames if not is_ours(frame) and not frame["file"].endswith("/contextlib.py")]
    theirs = [frame for frame in shown if not frame["file"].startswith(("/", "<"))]
    failed.message = f"{theirs[-1]['file']}, line {theirs[-1]['line']}: {error}" if theirs else error
    failed.traceback = "Traceback (most recent call last):\n" + "".join(frame[0] for frame in shown) + ending
    is_bad_call = frames and is_ours(frames[-1]) and error.startswith(("TypeError", "ValueError", "RuntimeError"))
    if is_bad_call or _WOULD_RECUR.search(error):
        failed.cause = "fatal"
    elif _PEER.search(error):
        failed.cause = "peer"
