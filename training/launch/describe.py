"""Resolves a spec inside its own code and environment, for a worker. The API never imports either."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path
from typing import Any

from dalsegno.code.tracebacks import in_users_terms
from dalsegno.documents import storable
from dalsegno.errors import DalSegnoError, Problem, SpecError
from dalsegno.spec import Origin, Parent, Resolved, RunSpec, resolve, resolve_fork, restore
from dalsegno.spec.codecs import own_codec
from dalsegno.spec.descriptor import describe
from dalsegno.spec.own_code import SCRIPT
from dalsegno.spec.registry import import_own, method_class, trust
from dalsegno.spec.scorers import functions
from dalsegno.wire.describing import Answer, DescriberTask, Question, Resolution, files_in


class TooSlow(BaseException):
    """No `except Exception` in the user's code swallows it."""


def _resolve(question: Question) -> Resolved:
    if question.parent is None:
        return resolve(question.document, question.origin and Origin(*question.origin))
    stored, step, total_steps = question.parent
    return resolve_fork(question.document, Parent(restore(stored), step, total_steps))


def _try_script(spec: Any, task: DescriberTask) -> None:
    from ..scripts.first_imports import check_entry

    if task.holds_training:
        check_entry("script.entry", spec.script.entry, task.code.folder)
    if task.holds_scoring and spec.evaluation.entry:
        check_entry("evaluation.entry", spec.evaluation.entry, task.code.folder)


def _answer(task: DescriberTask) -> Answer:
    document, answer = task.question.document, Answer()
    if document.get("method") == SCRIPT:
        _try_script(restore(document), task)
        return answer
    if task.holds_training and not task.question.is_resolved:
        spec: RunSpec
        spec, warnings = _resolve(task.question)
        if (task.code.folder / "training" / "methods" / spec.method).is_dir():  # a checkout's, which may be broken
            method_class(spec.method)
        document, descriptor = spec.model_dump(mode="json"), describe(spec).model_dump(mode="json")
        answer.resolution = Resolution(spec=document, warnings=list(map(str, warnings)), descriptor=descriptor)
    if task.holds_training and (named := own_codec(document)):
        from ..codecs.opening import check_class

        check_class(import_own(*named), *named)
    for number, scorer in functions(document["evaluation"]["scorers"] if task.holds_scoring else ()).items():
        if not callable(import_own(scorer, field := f"evaluation.scorers.{number}")):
            raise SpecError(Problem(field, f"'{scorer}' is not a function"))
    return answer


def main(arguments: list[str]) -> None:
    asked, answered = files_in(Path(arguments[0]))
    task = DescriberTask.model_validate_json(asked.read_bytes())

    def give_up(*_: object) -> None:
        raise TooSlow(f"importing took over {task.seconds:g} s (DALSEGNO_IMPORT_SECONDS), and was stopped here")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, task.seconds)
    os.chdir(task.code.folder)
    trust(task.code.paths)
    try:
        answer = _answer(task)
    except SpecError as error:
        answer = Answer(problems=[(field, storable(message)) for field, message in error.problems])
    except DalSegnoError as error:
        answer = Answer(problems=[("code", storable(str(error)))])
    except BaseException as error:  # also `sys.exit`, as from a module that reads its command line
        message, traceback = in_users_terms(error, task.code.paths)
        answer = Answer(problems=[("code", storable(message))], traceback=traceback and storable(traceback))
    signal.setitimer(signal.ITIMER_REAL, 0)
    answered.write_text(answer.model_dump_json())
    os._exit(0)  # without waiting for threads that an import has started


if __name__ == "__main__":
    main(sys.argv[1:])
