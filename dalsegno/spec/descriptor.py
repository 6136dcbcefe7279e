"""A spec whose class cannot be imported here, because it is a user's. A worker has described it."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

from ..documents import merge
from . import sections
from .encoders import Encoder
from .memory import Workload
from .options import Options, PathKind, validate
from .own_code import SCRIPT
from .resolution import locations, restore, without_empty_sections
from .run import RunSpec, Score


class Descriptor(BaseModel):
    """All that the service needs to know of a method and one spec of it, besides the shared sections."""

    summary: str = ""
    json_schema: dict[str, Any] = {}
    scores: dict[str, Score] = {}
    paths: dict[str, str] = {}  # by field
    workload: Workload | None = None
    parameters: int | None = None
    encoders: list[Encoder] = []


def describe(spec: RunSpec) -> Descriptor:
    """The scorers' scores are left out, since an evaluation may have other scorers."""
    unscored = spec.model_copy(update={"evaluation": spec.evaluation.model_copy(update={"scorers": [], "scores": {}})})
    return Descriptor(
        summary=spec.summary,
        json_schema=spec.model_json_schema(),
        scores=unscored.known_scores,
        paths=locations(spec),
        workload=spec.workload(),
        parameters=spec.parameter_count(),
        encoders=unscored.encoders(),
    )


class _Open(Options):
    """A section to which a method may have added options of its own."""

    model_config = ConfigDict(extra="allow")


class _Source(sections.Source, extra="allow"): ...


_Sources = Annotated[
    list[_Source], Field(min_length=1, max_length=200), BeforeValidator(sections.name_sources), PathKind.ALWAYS
]


class _Data(_Open):
    train: _Sources | None = None
    validation: _Sources | None = None


class _Optimizer(sections.Optimizer, extra="allow"): ...


class _Train(sections.Train, extra="allow"): ...


class _Samples(sections.Samples, extra="allow"): ...


class _Evaluation(sections.Evaluation, extra="allow"):
    data: _Sources | None = None  # type: ignore[assignment]


class Described(RunSpec):
    """Checks the shared options, keeps the others as they are, and answers from the descriptor."""

    model_config = ConfigDict(extra="allow")
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    scores: ClassVar[dict[str, Score]] = {}
    _descriptor: Descriptor = PrivateAttr(default_factory=Descriptor)

    data: _Data = Field(default_factory=_Data)  # type: ignore[assignment]
    model: _Open = Field(default_factory=_Open)
    objective: _Open = Field(default_factory=_Open)
    optimizer: _Optimizer = Field(default_factory=_Optimizer)
    train: _Train = Field(default_factory=_Train)
    samples: _Samples = Field(default_factory=_Samples)
    evaluation: _Evaluation = Field(default_factory=_Evaluation)

    @property
    def known_scores(self) -> dict[str, Score]:
        own = self._descriptor.scores
        return own | {name: score for name, score in super().known_scores.items() if name not in own}

    def parameter_count(self) -> int | None:
        return self._descriptor.parameters

    def workload(self) -> Workload | None:
        return self._descriptor.workload

    def encoders(self) -> list[Encoder]:
        return [*super().encoders(), *self._descriptor.encoders]

    def own_paths(self) -> dict[str, str]:
        shared = ("data.train", "data.validation", "evaluation.data", "init_from", "fork_from")
        return {field: place for field, place in self._descriptor.paths.items() if not field.startswith(shared)}


def needs_its_code(spec: dict[str, Any]) -> bool:
    """Whether only its own code can say what it may hold. Even a built-in's name may mean an edited copy."""
    return spec.get("code") is not None and spec.get("method") != SCRIPT


def reopen(stored: dict[str, Any], descriptor: dict[str, Any] | None) -> RunSpec:
    """`restore`, for a process that imports no users' code. The descriptor is None until a worker has made it."""
    if not needs_its_code(stored):
        return restore(stored)
    spec = validate(Described, stored)
    spec._descriptor = Descriptor.model_validate(descriptor or {})
    return spec


def provisional(document: dict[str, Any]) -> RunSpec:
    """What can be said of a document before a worker has resolved it: its shared options, each taken by itself."""
    spec = reopen(without_empty_sections(document), None)
    return reopen(merge(spec.model_dump(mode="json"), {"name": spec.name or spec.default_name()}), None)
