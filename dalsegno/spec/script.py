"""The spec of a run that trains with its own loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from ..errors import Problem, suggest
from .directions import direction_warnings
from .options import Options
from .own_code import FileInCode, Text
from .run import RunSpec, Score
from .sections import Sources

# What only the engine would read. A script does these things itself, so they are neither taken nor shown.
_UNUSED = (
    *("seed", "init_from", "init_weights", "model", "objective", "optimizer", "emas", "train", "samples"),
    *("checkpoint.every_steps", "checkpoint.every_minutes", "checkpoint.at_start"),
    *("evaluation.weights", "evaluation.scorers"),
)


class Script(Options):
    entry: FileInCode
    """The Python file that each rank runs, from the code's folder, or a module as for `python -m`."""
    args: Annotated[list[Text], Field(max_length=1000)] = Field([])
    """Its command line."""
    params: dict[str, Any] = Field({})
    """What `dalsegno.job.params` gives it."""


class ScriptData(Options):
    train: Sources | None = None
    """A path or URI, which the script gets as `job.data["train"]`."""
    validation: Sources | None = None
    """The same, as `job.data["validation"]`."""


class Spec(RunSpec):
    summary: ClassVar[str] = "Your own PyTorch script, under torchrun."
    presets: ClassVar[dict[str, dict[str, Any]]] = {"tiny": {}}
    scores: ClassVar[dict[str, Score]] = {}

    script: Script
    data: ScriptData = Field(default_factory=ScriptData)  # type: ignore[assignment]
    model: Any = None
    objective: Any = None

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        document = dump(self)
        for section, _, key in (field.rpartition(".") for field in _UNUSED):
            (document.get(section, {}) if section else document).pop(key, None)
        return document

    @classmethod
    def model_json_schema(cls, *arguments: Any, **options: Any) -> dict[str, Any]:
        schema = super().model_json_schema(*arguments, **options)
        for section, _, key in (field.rpartition(".") for field in _UNUSED):
            owner = schema["$defs"][schema["properties"][section]["$ref"].rpartition("/")[2]] if section else schema
            del owner["properties"][key]
        return schema

    @property
    def paths(self) -> dict[str, str]:
        """What `dalsegno.job.data` gives."""
        evaluated = self.evaluation.data or self.data.validation
        given = {"train": self.data.train, "validation": self.data.validation, "evaluation": evaluated}
        return {role: sources[0].uri for role, sources in given.items() if sources}

    def default_name(self) -> str:
        return self.script.entry.removesuffix(".py")[-200:]

    def derived(self) -> dict[str, Any]:
        return super().derived() | ({} if self.evaluation.entry else {"evaluation": {"when": "never"}})

    def problems(self) -> Iterator[Problem]:
        for field in _UNUSED:
            section, _, key = field.rpartition(".")
            owner = getattr(self, section) if section else self
            if key in owner.model_fields_set and getattr(owner, key) != {}:
                yield Problem(field, "a script does this itself; pass what it needs in script.params")
        listed = {"data.train": self.data.train, "data.validation": self.data.validation}
        for field, sources in (listed | {"evaluation.data": self.evaluation.data}).items():
            if sources and (len(sources) > 1 or sources[0].weight):
                yield Problem(field, "a script is given one path here, such as a folder or a manifest of the rest")
        if not self.evaluation.entry and (self.evaluation.gate or self.evaluation.baseline or self.evaluation.data):
            yield Problem("evaluation.entry", "name the file that scores a checkpoint")
        elif self.evaluation.baseline and not (self.evaluation.gate or self.evaluation.scores):
            yield Problem("evaluation.scores", "say which score to compare and which end is good, as in {wer: lowest}")
        if self.evaluation.resources.processes_per_node > 1:
            yield Problem("evaluation.resources.processes_per_node", "a script's evaluation runs in one process")
        yield from self.resources.problems()
        yield from self.source_problems()
        yield from self.score_problems()
        yield from self.code_problems()

    def warnings(self) -> Iterator[Problem]:
        yield from self.gate_warnings()
        yield from direction_warnings(self)


def new_params(fields: Iterable[str], params: dict[str, Any]) -> Iterator[Problem]:
    """Only the script knows its params, so a change to one that it was not given before may be a slip."""
    for field in fields:
        if field.startswith("script.params.") and (name := field.split(".")[2]) not in params:
            advice = f"; {suggest(name, params)}" if params else ""
            yield Problem(f"script.params.{name}", f"the spec had no such param, so the script may ignore it{advice}")
