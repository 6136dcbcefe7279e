"""How a worker and its trainer talk: files in the attempt's folder, so that neither waits for the other.

The worker writes the assignment. Each rank appends records to its own journal, one JSON line each;
a record's number is its line's.
"""

from __future__ import annotations

import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ..code.installed import InstalledCode
from .kinds import JobKind
from .nonfinite import Number

# Of the assignment and the journal. A trainer from a user's checkout may be older or newer than its worker. Each side
# passes over fields and records that it does not know, so raise this only if one changes its meaning.
VERSION = 1


class ProfileRequest(BaseModel):
    id: Annotated[str, Field(pattern=r"^\w+$")]
    steps: int


class Baseline(BaseModel):
    folder: Path
    spec: dict[str, Any]
    code: InstalledCode | None = None  # that it was trained by
    earlier_results: list[Path] = []  # of evaluations of it, which may have been on the same examples


class Rung(BaseModel):
    step: int  # the first value from here on is compared
    bar: Number  # the worst with which the trial goes on unasked


class Rungs(BaseModel):
    """Where a search's trial is to stop, unless it does well enough."""

    metric: str
    better: Literal["lowest", "highest"]
    last_step: int | None  # at which nothing is compared any more
    ahead: list[Rung]


class Ancestor(BaseModel):
    """A model that an evaluation's checkpoint or baseline was started from."""

    who: str  # for messages
    sources: list[str] = []  # its `data.train`
    index: Path | None = None  # that it pinned, if it has one
    is_lost: bool = False  # it has one, which could not be fetched


class Assignment(BaseModel):
    version: int = VERSION
    kind: JobKind
    run_id: str | None = None
    spec: dict[str, Any]
    device: Literal["cpu", "cuda"]
    code: InstalledCode | None = None  # of the spec's `code`; the ranks run in it
    evaluation_code: InstalledCode | None = None  # of `evaluation.code`
    python: Path = Path(sys.executable)  # the worker's, for a baseline that has no code of its own
    checkpoint: Path | None = None  # to resume from, or to evaluate
    init: Path | None = None  # a local copy of `init_from`
    baseline: Baseline | None = None
    ancestors: list[Ancestor] = []
    tracker_dir: Path | None = None
    step: int | None = None  # whose batch is to be listed
    fingerprint: str | None = None  # of the data that that step was drawn from
    rungs: Rungs | None = None
    store_url: str | None = None  # where data that was prepared ahead is kept
    data_roots: list[str] | None = None
    cache_dir: Path
    cache_gb: float


RESULT_FILES = SUMMARY, EXAMPLES = "summary.json", "examples.jsonl"  # of an evaluation, besides its samples


@dataclass(frozen=True)
class Workspace:
    """The layout of an attempt's folder on one node."""

    root: Path

    @property
    def assignment(self) -> Path:
        return self.root / "assignment.json"

    @property
    def stop_request(self) -> Path:
        """Its presence asks the ranks to save and exit."""
        return self.root / "stop"

    @property
    def profile_request(self) -> Path:
        return self.root / "profile.json"

    @property
    def checkpoints(self) -> Path:
        """The worker removes each one that it has published."""
        return self.root / "checkpoints"

    @property
    def evaluation(self) -> Path:
        return self.root / "evaluation"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08d}"

    def samples(self, step: int) -> Path:
        return self.root / "samples" / f"step-{step:08d}"

    def profile(self, profile_id: str) -> Path:
        return self.root / "profiles" / profile_id

    def journal(self, rank: int) -> Path:
        return self.root / "ranks" / f"{rank}.jsonl"

    def log(self, rank: int) -> Path:
        return self.root / "ranks" / f"{rank}.log"

    def pulse(self, rank: int) -> Path:
        """Holds the rank's process id, and is touched whenever the rank makes progress."""
        return self.root / "ranks" / f"{rank}.pulse"


class Stamped(BaseModel):
    time: float = Field(default_factory=time.time)


class SkippedFile(BaseModel):
    file: str
    reason: str


class SourceReport(BaseModel):
    name: str
    split: Literal["train", "validation"]
    examples: int
    share: float  # of the micro-batches


class DataReport(BaseModel):
    fingerprint: str
    validation_set: str | None = None  # a digest of that side alone, and of which of its items are validated
    sources: list[SourceReport]
    skipped: list[SkippedFile]  # the first thousand; the log has them all
    skipped_count: int


class BatchItem(BaseModel):
    """One example of a step."""

    slot: int  # its micro-batch, from 0; rank r takes slots r, r + ranks, and so on
    source: str
    example: str
    file: str
    offset: float | None = None  # where in the example the crop starts; None if it is taken whole
    length: float | None = None
    unit: str | None = None  # of both, such as seconds, frames or tokens
    decoded: str | None = None

    @property
    def crop(self) -> str:
        return "whole" if self.offset is None else f"{self.offset:.10g} + {self.length or 0:.10g} {self.unit}"


class Preparing(Stamped):
    kind: Literal["preparing"] = "preparing"
    done: int
    total: int


class Started(Stamped):
    """Everything is loaded. What earlier attempts reported past `step` no longer holds."""

    kind: Literal["started"] = "started"
    version: int = VERSION
    step: int = 0
    total_steps: int = 0
    parameters: int = 0
    trainable_parameters: int = 0
    data: DataReport | None = None


class Planned(Stamped):
    """A script has said how long it is, which it cannot before it has started."""

    kind: Literal["planned"] = "planned"
    total_steps: int


class Underway(Stamped):
    """This rank is past all that is slow only once, so from now on silence is a stall."""

    kind: Literal["underway"] = "underway"


class DeviceReadings(Stamped):
    """The worker's readings of its devices. They belong to whichever step the run is at."""

    kind: Literal["device_readings"] = "device_readings"
    values: dict[str, Number]


class Measured(Stamped):
    kind: Literal["measured"] = "measured"
    step: int
    values: dict[str, Number]


class Noted(Stamped):
    """Something for the run's timeline."""

    kind: Literal["noted"] = "noted"
    message: str


class Saved(Stamped):
    """This rank's part of a checkpoint is on disk. `time` is that of the snapshot."""

    kind: Literal["saved"] = "saved"
    step: int
    files: list[str]
    blocked_seconds: float  # that training stood still for it
    provenance: dict[str, Any] | None = None


class ScoreValue(BaseModel):
    """A score with its 95% interval. It has none if it rests on one file."""

    value: Number
    low: Number | None
    high: Number | None
    n: int

    def cells(self) -> tuple[str, str, int]:
        """For a table."""
        return f"{self.value:.4g}", "" if self.low is None else f"{self.low:.4g} to {self.high:.4g}", self.n


class Check(BaseModel):
    """How one limit of a gate came out."""

    score: str
    rule: Literal["min", "max", "max_regression"]
    limit: float
    passed: bool | None  # None: it could not be decided
    message: str
    value: Number | None = None
    baseline: Number | None = None
    difference: ScoreValue | None = None  # from the baseline; the more rules there are, the wider its interval
    # Released clients know no other `rule`, so this one goes as what it implies: a `max_regression` below zero.
    min_improvement: float | None = None

    @property
    def name(self) -> str:
        if self.min_improvement is not None:
            return f"{self.score}: min_improvement {self.min_improvement:g}"
        return f"{self.score}: {self.rule} {self.limit:g}"


Verdict = Literal["passed", "failed"]


def verdict_of(checks: list[Check]) -> Verdict | None:
    """None if there is no gate, or a rule could not be decided."""
    if not checks or any(check.passed is None for check in checks):
        return None
    return "passed" if all(check.passed for check in checks) else "failed"


class SampleFile(BaseModel):
    name: str
    media_type: str
    caption: str | None = None
    prompt: str | None = None  # the text that it was made from


class Evaluated(Stamped):
    kind: Literal["evaluated"] = "evaluated"
    scores: dict[str, ScoreValue]
    samples: list[SampleFile]
    checks: list[Check] = []
    warnings: list[str] = []
    test_set: str | None = None  # a digest of the data that it was measured on
    comparison_key: str | None = None  # a digest of the tokenizer, codec or scaling that its scores are in terms of


class PreparationResult(Stamped):
    """What a preparation found, and how many entries it had to work on."""

    kind: Literal["preparation_result"] = "preparation_result"
    examples: int
    prepared: int
    reused: int
    skipped: list[SkippedFile]  # the first thousand
    skipped_count: int


class BatchListing(Stamped):
    kind: Literal["batch_listing"] = "batch_listing"
    items: list[BatchItem]


class Rendered(Stamped):
    """This rank's samples of a step are on disk."""

    kind: Literal["rendered"] = "rendered"
    step: int
    samples: list[SampleFile]


class Profiled(Stamped):
    """This rank's part of a profile is on disk."""

    kind: Literal["profiled"] = "profiled"
    profile: str
    first_step: int
    last_step: int
    files: list[str]


class Finished(Stamped):
    """This rank has written all that it will. `complete` is false if it stopped on request."""

    kind: Literal["finished"] = "finished"
    complete: bool
    stopped_early: bool = False  # complete before its last step: it has stopped improving
    why: str | None = None  # it stopped early


class Failed(Stamped):
    kind: Literal["failed"] = "failed"
    # `fatal` would only happen again; `crash` may not; `peer` is the echo of another rank's end.
    cause: Literal["fatal", "crash", "peer"]
    message: str
    traceback: str | None = None
    rank: int | None = None


LINE_OVERHEAD = 100  # about the bytes that a line costs besides its text, to send or to store


class Logged(Stamped):
    """A line of output, which the worker reads from a log file."""

    kind: Literal["logged"] = "logged"
    text: str


class Garbled(Stamped):
    """Stands for what is no valid record, so that those after it keep their numbers."""

    kind: Literal["garbled"] = "garbled"
    meant: str | None  # the kind that it claims to be
    why: str


Record = Annotated[
    Preparing
    | Started
    | Planned
    | Underway
    | DeviceReadings
    | Measured
    | Noted
    | Saved
    | Evaluated
    | PreparationResult
    | BatchListing
    | Rendered
    | Profiled
    | Finished
    | Failed
    | Logged
    | Garbled,
    Field(discriminator="kind"),
]
OnDisk = Saved | Rendered | Profiled  # the records that announce files
_RECORD = TypeAdapter[Record](Record)


def read_record(line: bytes | str) -> Record:
    """Never raises: a line that is no record gives a `Garbled`."""
    try:
        return _RECORD.validate_json(line)
    except ValidationError as error:
        start = line[:200].decode(errors="replace") if isinstance(line, bytes) else line[:200]
        kind = re.search(r'"kind": ?"(\w+)"', start)
        return _garbled(kind and kind[1], error)


def as_record(value: object) -> Record:
    """The same for what is already parsed."""
    try:
        return _RECORD.validate_python(value)
    except ValidationError as error:
        return _garbled(value.get("kind") if isinstance(value, dict) else None, error)


def _garbled(kind: object, error: ValidationError) -> Garbled:
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"][1:]))
    why = "its kind is unknown" if first["type"] == "union_tag_invalid" else f"{field}: {first['msg']}".lstrip(": ")
    return Garbled(meant=kind[:40] if isinstance(kind, str) else None, why=why[:200])


def root_cause(failures: list[Failed]) -> Failed:
    """The first failure that is not the echo of another."""
    return min(failures, key=lambda failure: (failure.cause == "peer", failure.time))
