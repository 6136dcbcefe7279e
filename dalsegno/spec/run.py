"""A whole spec. A method subclasses `RunSpec` and adds its own sections."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from ..errors import Problem, suggest
from ..storage.locations import HUB, is_absolute
from ..storage.store import Store
from .directions import direction_warnings
from .early_stop import early_stop_problems, early_stop_warnings, ranked_by
from .encoders import Encoder
from .gate import Rule, gate_problems
from .lora import lora_warnings
from .memory import Workload
from .options import Label, NameOrLocation, Options, Word
from .own_code import CodeDigest, Text, Variable
from .schedules import ema_warnings, optimizer_problems
from .scorers import built_in, functions, scorer_problems
from .sections import Checkpoint, Data, Ema, Evaluation, Optimizer, Resources, Samples, Train

MOST_STEPS = 2**31 - 1
_GENERATED = {"audio_ssl": [], "composer": [], "audio_diffusion": ["audio"], "tts": ["audio"], "world_model": ["video"]}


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
    # Which of `split`, `audio_root` and `camera` its sources may state.
    source_fields: ClassVar[frozenset[str]] = frozenset()
    # The options of `dalsegno generate`, for a method that generates.
    generation: ClassVar[type[Request] | None] = None

    name: Label | None = None
    """What lists call the run. Default: the method and preset."""
    method: str
    """What is trained: a built-in method, `script`, or a class of your own as `package.module:Class`."""
    code: CodeDigest | None = None
    """A folder of your own code, from the spec's. It is stored as `sha256:…`, which is itself valid here."""
    env: Annotated[dict[Variable, Text], Field(max_length=100)] = Field({})
    """Environment variables for the ranks."""
    secrets: Annotated[list[Variable], Field(max_length=100)] = Field([])
    """Secrets of the run's project, which its ranks get as environment variables."""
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
        return next(iter(self.known_scores), "val/loss")

    @property
    def known_scores(self) -> dict[str, Score]:
        """The method's, then those of built-in scorers, and then those that the spec declares."""
        known = dict(self.scores)
        for scorer in built_in(self.evaluation.scorers).values():
            known.setdefault(scorer.called, Score(scorer.about.description, scorer.about.better))
        for name, better in self.evaluation.scores.items():
            known.setdefault(name, Score("Your own.", better))
        return known

    @property
    def has_own_scores(self) -> bool:
        return bool(self.evaluation.entry or functions(self.evaluation.scorers))

    @property
    def runs_own_code(self) -> bool:
        """Variables count, since some of them make a process load any file."""
        return bool(self.code or self.evaluation.code or self.env or self.secrets)

    def gate_rules(self) -> list[Rule]:
        if self.evaluation.baseline and not self.evaluation.gate:
            chosen = (scorer.called for scorer in built_in(self.evaluation.scorers).values())
            scores = dict.fromkeys([self.primary_score, *chosen, *self.evaluation.scores])
            return [Rule(score=score, max_regression=0) for score in scores]
        return self.evaluation.gate

    def parameter_count(self) -> int | None:
        """Weights in the model, or None if that depends on the data."""
        return None

    def workload(self) -> Workload | None:
        """The sizes from which a rank's memory is estimated, with usual values for those that the data decides."""
        return None

    def own_paths(self) -> dict[str, str]:
        """Paths that the run reads, by field, and that no field's type shows."""
        return {}

    def encoders(self) -> list[Encoder]:
        """The pretrained models that its evaluation loads. A node looks for them right after submission."""
        return [scorer.encoder_at(number) for number, scorer in built_in(self.evaluation.scorers).items()]

    def encoders_to_look_for(self) -> list[Encoder]:
        """Without those on the hub that only the job's own token or variables may reach, which no check is given."""
        is_private = any(name.startswith("HF_") for name in (*self.env, *self.secrets))
        return [one for one in self.encoders() if not is_private or (is_absolute(one.name) and HUB not in one.name)]

    def default_name(self) -> str:
        return self.method.partition(":")[2] or f"{self.method}-{self.preset}"

    def derived(self) -> dict[str, Any]:
        """Values that follow from the others, to be stated in the resolved spec. Applying them twice is harmless."""
        best_by = ranked_by(self)
        better = self.known_scores[best_by].better if best_by in self.known_scores else None
        return {
            "name": self.name or self.default_name(),
            "checkpoint": {"best_by": best_by, "best_is": self.checkpoint.best_is or better or "lowest"},
        }

    def problems(self) -> Iterator[Problem]:
        """Mistakes that involve more than one field."""
        if (self.train.steps is None) == (self.train.epochs is None):
            yield Problem("train.steps", "give either train.steps or train.epochs")
        if (self.train.epochs or 0) > MOST_STEPS:
            yield Problem("train.epochs", f"a run may have {MOST_STEPS:,} steps, and this makes more")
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
        yield from self.source_problems()
        weights = ["raw", *(ema.name for ema in self.emas)]
        yield from _repeats("emas", weights)
        if self.evaluation.weights not in weights:
            yield Problem("evaluation.weights", f"no such EMA; {suggest(self.evaluation.weights, weights)}")
        if self.evaluation.entry:
            yield Problem("evaluation.entry", "this is for a script; a method takes evaluation.scorers")
        if self.init_weights != "raw" and self.init_from is None:
            yield Problem("init_weights", "picks the weights of init_from, which is not set")
        yield from self.resources.problems()
        yield from optimizer_problems(self.optimizer, self.train.steps)
        yield from early_stop_problems(self)
        yield from self.score_problems()
        yield from self.code_problems()

    def source_problems(self) -> Iterator[Problem]:
        sources = {"data.train": self.data.train, "data.validation": self.data.validation}
        for field, listed in (sources | {"evaluation.data": self.evaluation.data}).items():
            for index, source in enumerate(listed or []):
                for option in sorted({"split", "audio_root", "camera"} - self.source_fields):
                    if getattr(source, option) is not None:
                        yield Problem(f"{field}.{index}.{option}", f"{self.method} does not read it; remove it")

    def score_problems(self) -> Iterator[Problem]:
        evaluation, best_by = self.evaluation, self.checkpoint.best_by
        better = {name: score.better for name, score in self.known_scores.items()}
        yield from gate_problems(evaluation.gate, evaluation.baseline is not None, better, self.has_own_scores)
        yield from scorer_problems(evaluation.scorers, self.scores, _GENERATED.get(self.method), self.method)
        if best_by and "/" not in best_by and best_by not in better and not self.has_own_scores:
            yield Problem("checkpoint.best_by", f"no such score; {suggest(best_by, [*better, 'val/loss'])}")
        if evaluation.scores and not self.has_own_scores:
            yield Problem("evaluation.scores", "it describes those of evaluation.entry or scorers, and there are none")

    def code_problems(self) -> Iterator[Problem]:
        if functions(self.evaluation.scorers) and not (self.evaluation.code or self.code):
            yield Problem("evaluation.scorers", "say which folder holds them, with `code`")
        if self.evaluation.code and not self.has_own_scores:
            yield Problem("evaluation.code", "it holds evaluation.entry or scorers, and there are none")
        for name in self.env.keys() & self.secrets:
            yield Problem(f"env.{name}", "this is also the name of one of the secrets")

    def gate_warnings(self) -> Iterator[Problem]:
        if self.gate_rules() and self.evaluation.when == "never":
            yield Problem("evaluation.when", "it is never, so the gate applies only to evaluations that you ask for")
        if self.evaluation.baseline and not any(rule.comparisons for rule in self.gate_rules()):
            yield Problem("evaluation.baseline", "no rule of the gate compares with it; give one a max_regression")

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
        yield from self.gate_warnings()
        yield from direction_warnings(self)
        yield from early_stop_warnings(self)
        yield from lora_warnings(self)
        if steps and (self.samples.every_steps or 0) > steps:
            yield Problem("samples.every_steps", f"the run ends after {steps} steps, before the first of them")
        if steps and self.optimizer.warmup_steps >= steps:
            yield Problem("optimizer.warmup_steps", f"the run ends after {steps} steps, still warming up")
        yield from ema_warnings(self.emas, steps)


def _repeats(field: str, names: list[Any]) -> Iterator[Problem]:
    for name, count in Counter(names).items():
        if count > 1:
            yield Problem(field, f"the name '{name}' is already taken")
