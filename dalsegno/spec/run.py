"""The sections that all methods share. A method subclasses `RunSpec` and adds its own."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from ..errors import Problem, suggest
from ..store import Store
from .gate import Rule, gate_problems
from .memory import Workload
from .options import (
    Count,
    Label,
    Location,
    NameOrLocation,
    Natural,
    NonNegative,
    Options,
    PathKind,
    Positive,
    Reference,
    Share,
    Word,
)

Device = Literal["auto", "cpu", "cuda"]
Priority = Annotated[int, Field(ge=-1000, le=1000)]


class Source(Options):
    uri: Location
    """A local path that every node has, or an `s3://` URI."""
    name: Word | None = None
    """Its name in metrics and reports. Default: the last part of `uri`."""
    weight: Positive | None = None
    """Its share of the micro-batches, relative to the others. Default: in proportion to its size."""


def name_sources(value: Any) -> Any:
    """Expand the short forms (a URI, a list of URIs, one source) and give each source a name."""
    if not isinstance(value, str | dict | list):
        raise ValueError(f"should be a path or a list of sources, not {value!r}")
    sources = [
        {"uri": item} if isinstance(item, str) else item for item in (value if isinstance(value, list) else [value])
    ]
    taken = [source.get("name") for source in sources if isinstance(source, dict)]
    for index, source in enumerate(sources):
        if isinstance(source, dict) and source.get("name") is None and isinstance(source.get("uri"), str):
            stem = posixpath.splitext(posixpath.basename(source["uri"].rstrip("/")))[0]
            name = re.sub(r"[^\w.\-]+", "_", stem).strip(".-")[:90] or "data"
            name = f"{name}_{index + 1}" if name in taken else name
            taken.append(name)
            sources[index] = {**source, "name": name}
    return sources


Sources = Annotated[list[Source], Field(min_length=1, max_length=200), BeforeValidator(name_sources), PathKind.ALWAYS]


class Data(Options):
    train: Sources
    """What to train on: a URI, or a list of sources."""
    validation: Sources | None = None
    """What to validate and evaluate on. Default: whole files held out from `train`."""
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Share of each source's files that is held out, when `validation` is not given."""
    max_validation_files: Count = 1000
    """Most files that are held out from a source."""
    max_skipped_share: Share = 0.1
    """The run fails if more than this share of a source is unusable. One bad file is always allowed."""
    shuffle: bool = True
    """Draw a new order for each epoch."""


class Optimizer(Options):
    lr: Positive = 1e-3
    """AdamW's peak learning rate."""
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)] = Field([0.9, 0.95])
    """AdamW's two decay rates."""
    eps: Positive = 1e-8
    """AdamW's epsilon."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay, on the weights that the method decays."""
    final_weight_decay: NonNegative | None = None
    """If set, weight decay moves to this along a cosine over `decay_steps`."""
    clip_norm: Positive | None = 1.0
    """Bound on the global gradient norm; null turns clipping off."""
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    """How the rate falls after warm-up."""
    warmup_steps: Natural = 0
    """Steps over which the rate rises to `lr`."""
    warmup_from: Share | None = None
    """The first step's rate, as a share of `lr`. Default: 1 / `warmup_steps`."""
    floor: Share = 0.0
    """Where a linear or cosine schedule ends, as a share of `lr`."""
    decay_steps: Count | None = None
    """The horizon of all schedules, which are flat after it. Default: the run's length."""


class Ema(Options):
    name: Word
    """What `--weights`, `init_weights` and `evaluation.weights` call it."""
    decay: Annotated[float, Field(gt=0, lt=1)]
    """Share of the average that is kept per step."""
    every_steps: Count = 1
    """Update this often; the decay is compounded to match."""
    warmup: bool = True
    """Hold the decay under (1 + step) / (10 + step), so that the initial weights are soon forgotten."""


class Train(Options):
    steps: Count | None = None
    """Length of the run in updates."""
    epochs: Positive | None = None
    """Length of the run in passes over the data, in place of `steps`."""
    micro_batches: Annotated[int, Field(ge=1, le=65536)] = 4
    """Micro-batches in a step, over all ranks."""
    micro_batch_size: Annotated[int, Field(ge=1, le=65536)] = 8
    """Examples in a micro-batch."""
    log_every: Count = 1
    """Steps between training metrics. A skipped step and the last step are always logged."""
    validate_every: Count = 100
    """Steps between validations. There is also one before the first step and one after the last."""
    validation_batches: Count = 50
    """Most micro-batches in a validation; they and their draws are the same each time."""
    parallel: Literal["ddp", "fsdp", "hsdp"] = "ddp"
    """`ddp` keeps the whole model on each rank; `fsdp` shards it over all ranks, and `hsdp` over each group of them."""
    shard_ranks: Count | None = None
    """Ranks in a group of `hsdp`. Default: those of a node."""
    activation_checkpointing: bool = False
    """Keep only each block's input, and run the block again in the backward pass: less memory, a third more work."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Of the forward pass; weights and gradients stay fp32. `auto` is bf16 on GPUs that have it, and else fp32."""
    matmul_precision: Literal["highest", "high", "medium"] = "high"
    """Of fp32 matrix products on a GPU; `high` allows TF32."""
    compile: bool = False
    """Compile the model's blocks before the first step. The nodes need a C++ compiler."""
    deterministic: bool = False
    """Use only deterministic GPU kernels, which a bit-equal resume needs there."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """Compute threads a rank. They affect rounding, so they belong to the spec."""
    loader_workers: Annotated[int, Field(ge=1, le=256)] = 2
    """Threads a rank that prepare data and load it ahead of the step."""
    debug: bool = False
    """Log each attempt's first batches, decoded, and the gradient norm of each module as `grad_norm/MODULE`."""
    max_skipped_steps: Count = 10
    """The run fails after this many steps in a row with a non-finite loss or gradient."""

    def sharers(self, ranks: int, ranks_per_node: int) -> int:
        """How many ranks hold one copy of the model between them."""
        if self.parallel == "hsdp":
            return math.gcd(self.shard_ranks or ranks_per_node, ranks)  # a resume may bring any number of ranks
        return ranks if self.parallel == "fsdp" else 1


class Samples(Options):
    every_steps: Count | None = None
    """Also render them this often while training, on the run's own ranks, from `evaluation.weights`."""
    count: Annotated[int, Field(ge=0, le=256)] = 4
    """Samples that are rendered at a time. Their prompts and seeds are fixed."""


class Checkpoint(Options):
    every_steps: Count | None = 1000
    """Steps between checkpoints."""
    every_minutes: Positive | None = 15
    """Also save when the last checkpoint is this old."""
    at_start: bool = False
    """Save and keep step 0, to compare the trained model with."""
    keep_last: Count = 2
    """Newest checkpoints that are kept."""
    keep_best: Natural = 1
    """Best checkpoints that are kept."""
    keep_every_steps: Count | None = None
    """Save at multiples of this and keep those for good."""
    best_by: Label | None = None
    """A score of the method, or a metric such as `val/loss`. Default: the method's own."""
    best_is: Literal["lowest", "highest"] | None = None
    """Which end of `best_by` is good. Default: as the score says, and `lowest` for a metric."""


class Resources(Options):
    nodes: Annotated[int, Field(ge=1, le=4096)] = 1
    """Nodes, all taken at once."""
    processes_per_node: Annotated[int, Field(ge=1, le=256)] = 1
    """Ranks a node; each takes one GPU or CPU slot."""
    device: Device = "auto"
    """`auto` takes GPUs if the cluster has enough of them, and CPU slots otherwise."""
    priority: Priority = 0
    """Higher goes first, and preempts lower."""
    stall_seconds: Annotated[float, Field(ge=1)] = 600
    """A job that makes no progress for this long is restarted."""
    start_seconds: Annotated[float, Field(ge=1)] = 3600
    """The same bound before the first step, when imports, rendezvous and loading take their time."""
    max_retries: Natural = 3
    """Restarts after faults that are allowed without a new checkpoint in between."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.processes_per_node


class EvaluationResources(Options):
    nodes: Literal[1] = 1
    """An evaluation runs on one node."""
    processes_per_node: Literal[1] = 1
    """An evaluation runs in one process."""
    device: Device | None = None
    """Default: the run's."""
    priority: Priority | None = None
    """Default: the run's."""


class Evaluation(Options):
    when: Literal["final", "every_checkpoint", "never"] = "final"
    """Which checkpoints are evaluated."""
    data: Sources | None = None
    """What to evaluate on. Default: the run's validation data."""
    weights: Word = "raw"
    """`raw`, or the name of an EMA."""
    baseline: Reference | None = None
    """A checkpoint to compare with, on the same examples. It is resolved at submission."""
    gate: Annotated[list[Rule], Field(max_length=50)] = Field([])
    """The rules of the verdict. Default: with a baseline, no regression of the primary score."""
    resources: EvaluationResources = Field(default_factory=EvaluationResources)


class Request(Options):
    """What a model is asked to generate."""

    suffix: ClassVar[str]  # of the files that it writes, unless told otherwise
    paths: ClassVar[frozenset[str]]  # the options that may name a file


class Score(NamedTuple):
    description: str
    better: Literal["lowest", "highest"] | None  # None: it describes, and neither end is good


class RunSpec(Options):
    """A resolved spec. Its class describes the method, without torch, to the API and the CLI."""

    summary: ClassVar[str]
    presets: ClassVar[dict[str, dict[str, Any]]]
    scores: ClassVar[dict[str, Score]]
    # Fields of `model` that may differ from those of the model in `init_from`.
    adjustable: ClassVar[frozenset[str]] = frozenset()
    # A fork may change all but the model and the data. These fields and sections are the method's exceptions.
    forkable: ClassVar[frozenset[str]] = frozenset()
    unforkable: ClassVar[frozenset[str]] = frozenset()
    # The options of `dalsegno generate`, for a method that generates.
    generation: ClassVar[type[Request] | None] = None

    name: Label | None = None
    """What lists call the run. Default: the method and preset."""
    method: str
    """What is trained."""
    preset: str = "tiny"
    """Fills in all that the spec leaves out."""
    seed: Annotated[int, Field(ge=0, le=2**63 - 1)] = 0
    """Fixes the initial weights, the order of the data and every draw."""
    project: Label = "default"
    """Groups runs."""
    tags: Annotated[list[Label], Field(max_length=50)] = Field([])
    """Words to find the run by."""
    init_from: NameOrLocation | None = None
    """Weights to start from: a checkpoint reference, or the folder or URI of an exported or released model."""
    init_weights: Word = "raw"
    """Which weights of `init_from`: `raw`, or the name of an EMA."""
    fork_from: NameOrLocation | None = None
    """A checkpoint to go on from, with its optimizer, step and data. Its spec takes the place of the preset."""
    data: Data
    model: Options
    objective: Options
    optimizer: Optimizer = Field(default_factory=Optimizer)
    emas: Annotated[list[Ema], Field(max_length=8)] = Field([])
    """Moving averages of the trained weights."""
    train: Train = Field(default_factory=Train)
    samples: Samples = Field(default_factory=Samples)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    resources: Resources = Field(default_factory=Resources)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    trackers: list[Literal["tensorboard", "wandb"]] = Field([])
    """Where metrics are mirrored to. A tracker's failure never fails the run."""

    @classmethod
    def read_release(cls, folder: Store) -> dict[str, Any] | None:
        """The `model` section of a folder in the makers' format, or None if it is not one of theirs."""
        return None

    @property
    def primary_score(self) -> str:
        return next(iter(self.scores))

    def gate_rules(self) -> list[Rule]:
        if self.evaluation.baseline and not self.evaluation.gate:
            return [Rule(score=self.primary_score, max_regression=0)]
        return self.evaluation.gate

    def parameter_count(self) -> int | None:
        """Weights in the model, or None if that depends on the data."""
        return None

    def workload(self) -> Workload:
        """The sizes from which a rank's memory is estimated, with usual values for those that the data decides."""
        raise NotImplementedError

    def derived(self) -> dict[str, Any]:
        """Values that follow from the others, to be stated in the resolved spec. Applying them twice is harmless."""
        best_by = self.checkpoint.best_by or self.primary_score
        better = self.scores[best_by].better if best_by in self.scores else None
        return {
            "name": self.name or f"{self.method}-{self.preset}",
            "checkpoint": {"best_by": best_by, "best_is": self.checkpoint.best_is or better or "lowest"},
        }

    def problems(self) -> Iterator[Problem]:
        """Mistakes that involve more than one field."""
        if (self.train.steps is None) == (self.train.epochs is None):
            yield Problem("train.steps", "give either train.steps or train.epochs")
        if self.resources.ranks > self.train.micro_batches:
            yield Problem(
                "train.micro_batches",
                f"{self.train.micro_batches} cannot be shared among {self.resources.ranks} ranks; "
                "raise it (and lower micro_batch_size to keep the batch) or ask for fewer resources",
            )
        if self.train.shard_ranks and self.train.parallel != "hsdp":
            yield Problem("train.shard_ranks", f"is for train.parallel: hsdp, and that is {self.train.parallel}")
        sources = {"data.train": self.data.train, "data.validation": self.data.validation}
        for field, listed in (sources | {"evaluation.data": self.evaluation.data}).items():
            yield from _repeats(field, [source.name for source in listed or []])
            if len({source.weight is None for source in listed or []}) > 1:
                yield Problem(field, "give every source a weight, or none")
        weights = ["raw", *(ema.name for ema in self.emas)]
        yield from _repeats("emas", weights)
        if self.evaluation.weights not in weights:
            yield Problem("evaluation.weights", f"no such EMA; {suggest(self.evaluation.weights, weights)}")
        better = {name: score.better for name, score in self.scores.items()}
        yield from gate_problems(self.evaluation.gate, self.evaluation.baseline is not None, better)
        if self.init_weights != "raw" and self.init_from is None:
            yield Problem("init_weights", "picks the weights of init_from, which is not set")
        best_by = self.checkpoint.best_by
        if best_by and "/" not in best_by and best_by not in self.scores:
            yield Problem("checkpoint.best_by", f"no such score; {suggest(best_by, [*self.scores, 'val/loss'])}")

    def warnings(self) -> Iterator[Problem]:
        """What is allowed but probably not meant."""
        steps, ranks = self.train.steps, self.resources.ranks
        if self.train.micro_batches % ranks:
            yield Problem(
                "train.micro_batches",
                f"{self.train.micro_batches} do not split evenly over {ranks} ranks, so some will idle",
            )
        sharers = self.train.sharers(ranks, self.resources.processes_per_node)
        if self.train.shard_ranks not in (None, sharers):
            yield Problem(
                "train.shard_ranks",
                f"{ranks} ranks do not split into groups of {self.train.shard_ranks}, so each will have {sharers}",
            )
        if self.gate_rules() and self.evaluation.when == "never":
            yield Problem("evaluation.when", "it is never, so the gate applies only to evaluations that you ask for")
        if steps and (self.samples.every_steps or 0) > steps:
            yield Problem("samples.every_steps", f"the run ends after {steps} steps, before the first of them")
        if steps and self.optimizer.warmup_steps >= steps:
            yield Problem("optimizer.warmup_steps", f"the run ends after {steps} steps, still warming up")
        for index, ema in enumerate(self.emas):
            if steps and not ema.warmup and (horizon := 1 / (1 - ema.decay)) > steps:
                yield Problem(
                    f"emas.{index}.decay",
                    f"it averages over {horizon:,.0f} steps, so after {steps:,} it is mostly the starting model",
                )


def _repeats(field: str, names: list[Any]) -> Iterator[Problem]:
    for name, count in Counter(names).items():
        if count > 1:
            yield Problem(field, f"the name '{name}' is already taken")
