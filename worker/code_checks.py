"""Tries users' code right after it is submitted: builds its environment, and has it resolve its own spec."""

from __future__ import annotations

import socket
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dalsegno.code.installed import InstalledCode
from dalsegno.documents import storable
from dalsegno.errors import DalSegnoError
from dalsegno.schemas import FieldMessage
from dalsegno.spec.descriptor import reopen
from dalsegno.storage.store import StoreUnavailable, open_store
from dalsegno.wire.describing import Answer, DescriberTask, Question, files_in
from dalsegno.wire.protocol import CodeCheck, StoredCode

from . import encoder_checks, path_checks
from .attempt.supervisor import Host
from .launch.installing import Installation, installed
from .launch.programs import DESCRIBER, Program

AT_ONCE = 2  # for each code and priority, so that a sweep, or an import that hangs, holds up no other
START_SECONDS = 120  # for the fork server's own imports, which do not count against the user's
LOG_TAIL = 2000


class CodeChecker:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._turns: dict[object, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(AT_ONCE))

    def check(self, wanted: CodeCheck) -> dict[str, Any]:
        """The fields of a `CheckResult`."""
        found: dict[str, Any] = {"problems": [], "packages": {}}
        scoring, question = wanted.evaluation_code or wanted.code, wanted.question
        for stored in {one.digest: one for one in (wanted.code, scoring) if one}.values():
            with self._turns[stored.digest, wanted.priority]:
                answer = self._ask(stored, question, stored == wanted.code, stored == scoring, found["packages"])
            if answer.problems:
                problems = [FieldMessage(field=field, message=message) for field, message in answer.problems]
                return found | {"problems": problems, "traceback": answer.traceback}
            if resolution := answer.resolution:
                question, found["resolution"] = Question(document=resolution.spec, is_resolved=True), resolution
                found["problems"], _ = path_checks.check(resolution.descriptor["paths"], self._host.settings.data_roots)
                spec = reopen(resolution.spec, resolution.descriptor)
                if not found["problems"] and spec.evaluation.when != "never":
                    found["problems"] = encoder_checks.check(spec.encoders_to_look_for())
        return found

    def build(self, stored: StoredCode) -> str | None:
        """Returns what went wrong."""
        try:
            with self._installed(stored):
                return None
        except StoreUnavailable:
            raise
        except (DalSegnoError, OSError) as error:
            return str(error)

    @contextmanager
    def _installed(self, stored: StoredCode) -> Iterator[tuple[Installation, Path]]:
        store = open_store(self._host.settings.store_url)
        with (
            TemporaryDirectory(prefix="check-", dir=self._host.folder, ignore_cleanup_errors=True) as scratch,
            installed(stored, Path(scratch), store.read, self._host.environments) as installation,
        ):
            yield installation, Path(scratch)

    def _ask(
        self, stored: StoredCode, question: Question, trains: bool, scores: bool, packages: dict[str, list[str]]
    ) -> Answer:
        try:
            with self._installed(stored) as ((code, packages[stored.digest]), scratch):
                roles = {"holds_training": trains, "holds_scoring": scores}
                task = DescriberTask(question=question, code=code, seconds=self._host.settings.import_seconds, **roles)
                return self._describe(task, code, scratch)
        except StoreUnavailable:
            raise
        except (DalSegnoError, OSError) as error:
            return Answer(problems=[("code", storable(str(error).removeprefix("code: ")))])

    def _describe(self, task: DescriberTask, code: InstalledCode, scratch: Path) -> Answer:
        (asked, answered), log, document = files_in(scratch), scratch / "log", task.question.document
        asked.write_text(task.model_dump_json())
        log.touch()
        # Secrets reach only ranks. Code that reads one as it is imported should still get past this check.
        variables = dict.fromkeys(document.get("secrets") or [], "") | (document.get("env") or {})
        program = Program(
            module=DESCRIBER,
            arguments=[str(scratch)],
            variables=variables | {"CUDA_VISIBLE_DEVICES": ""},
            folder=scratch,
            log=log,
            code=code,
            is_fresh=bool(document.get("env")),
        )
        with self._host.forks.launch(program) as keeper:
            keeper.settimeout(task.seconds + START_SECONDS)
            with suppress(OSError):
                keeper.recv(1)
            with suppress(OSError):  # which has the keeper end whatever is left
                keeper.shutdown(socket.SHUT_WR)
                keeper.recv(1)
        if answered.exists():
            return Answer.model_validate_json(answered.read_bytes())
        said = log.read_bytes()[-LOG_TAIL:].decode(errors="replace")
        for folder in code.paths:
            said = said.replace(f"{folder}/", "")
        last = said.strip().rpartition("\n")[2] or "it hung or was killed"
        return Answer(
            problems=[("code", storable(f"importing it ended the process: {last}"))], traceback=storable(said)
        )
