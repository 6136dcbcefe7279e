"""The seam between the engine and a method. It is private: users have `dalsegno.Method`, in `training/own/`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from dalsegno.spec import RunSpec
from dalsegno.spec.own_code import is_own_method
from dalsegno.spec.registry import method_class
from dalsegno.spec.sections import Source
from dalsegno.storage.model_folders import Progress
from dalsegno.storage.store import sha256

from ..data.corpus import Corpus, Example, Split
from ..data.datasets import Batch, Dataset
from ..data.entries import Entry, Prepared, Skipped
from ..data.files import Files
from ..data.prepared import PreparedCache
from ..evaluation.scores import Gallery, Report
from ..identity import builtin_of, own_digests, preparation_digest

Spec = TypeVar("Spec", bound=RunSpec)
Model = TypeVar("Model", bound=nn.Module)
Weights = Mapping[str, Tensor]


class Group(NamedTuple):
    """How the optimizer treats a parameter, as multiples of the scheduled values."""

    lr: float = 1.0
    weight_decay: float = 1.0
    widening: float = 1.0  # under muP: by how much the matrix's inputs have grown, and `lr` has been divided


class Size(NamedTuple):
    """Of a micro-batch."""

    examples: int
    positions: int  # that the model computes, padding included; its FLOPs are taken to grow in step with these


class Method(ABC, Generic[Spec, Model, Batch]):
    """Hooks are listed in the order in which a run calls them.

    `assets` is a folder that travels in every checkpoint and export. It starts as that of `init_from`;
    `adopt_release` and `fit` add to it, and nothing changes it later. Read it lazily, not in `__init__`.
    """

    # Counted by `counts` and logged as running totals, such as tokens.
    counters: tuple[str, ...] = ()
    # Set this if a micro-batch may leave trained parameters unused. They must lie outside `blocks`.
    has_idle_weights = False
    # Set this to build the parameters on the meta device and fill them block by block, so that no rank ever holds
    # all of a sharded model. What the constructor gave them is then lost, and `initialize` must fill every one.
    is_built_empty = False
    # Files among the assets that set the unit of a score, such as the scale of the latents.
    scaled_by: tuple[str, ...] = ()
    # The files that `prepare` stands on, as patterns in the method's folder or under `training/`.
    # After an edit to one of them, data is prepared anew.
    prepared_by: tuple[str, ...] = ("*",)
    # Source files that are held out even if `data.validation_share` gives fewer, up to a third of them.
    fewest_held_out = 0

    def __init__(self, spec: Spec, assets: Path, files: Files, device: torch.device) -> None:
        self.spec, self.assets, self.files, self.device = spec, assets, files, device

    # ---- Data

    def adopt_release(self, folder: Path) -> None:
        """Write to `assets` what a folder in the makers' format holds besides its trained weights."""

    def readable(self, source: Source) -> Source:
        """What `entries` lists for a source: itself, or the manifest that a user's reader makes of it."""
        return source

    @abstractmethod
    def entries(self, source: Source) -> Iterable[Entry]:
        """List a source, without opening its media."""

    @abstractmethod
    def preparation_settings(self) -> Any:
        """All that `prepare` depends on besides the entry, as JSON values. It keys the cache."""

    @abstractmethod
    def prepare(self, entry: Entry) -> Iterable[Prepared | Skipped]:
        """Check, tokenise or encode one entry, or raise Unusable. Several threads call this at once."""

    @cached_property
    def prepared(self) -> PreparedCache:
        code, own = preparation_digest(builtin_of(self.spec), self.prepared_by), own_digests(self.spec)
        if not is_own_method(self.spec.method):  # then the code holds scorers, or a trainer whose files count above
            own.pop("code", None)
        settings = [self.spec.method, self.preparation_settings(), code, *own.values()]
        return PreparedCache(self.files, settings, self.prepare)

    def admit(self, example: Example, source: Source) -> Example:
        """A prepared example as this run's source takes it, or raise Unusable.

        This is the place for what is cheap and varies by run or source, such as a length limit: it is not cached.
        """
        return example

    def fit(self, corpus: Corpus) -> None:
        """Write to `assets` what is fitted to the training data. Runs once in a run's life, on one rank."""

    @abstractmethod
    def datasets(self, splits: Sequence[Split], training: bool) -> Sequence[Dataset[Batch]]:
        """Usually one for each split. None may be empty."""

    def source(self, split: Split) -> Source:
        """The spec's source that a split came from."""
        listed = (
            *self.spec.data.train,
            *(self.spec.data.validation or ()),
            *(self.spec.evaluation.data or ()),
        )
        return next(source for source in listed if source.name == split.name)

    # ---- Model

    @abstractmethod
    def build(self) -> Model:
        """The plain model, on the CPU. The generators are seeded, so every rank builds the same one.

        What is in it is sharded and saved, frozen parts too. Keep frozen encoders that load by name outside.
        """

    @abstractmethod
    def blocks(self, model: Model) -> Sequence[nn.Module]:
        """The units of sharding, compiling and recomputing.

        Every micro-batch must call them equally often and in the same order.
        """

    def hidden_layers(self, model: Model) -> Sequence[nn.Module]:
        """Where Muon and LoRA find their matrices, unless the spec names some. It must not depend on `train`."""
        return self.blocks(model)

    def initialize(self, name: str, module: nn.Module) -> None:
        """Set the parameters that `module` owns directly. torch's generator is seeded by `name`.

        By default they keep the values that `build` gave them.
        """

    def release_weights(self, folder: Path) -> Weights:
        """The weights in a folder of the makers' format, under the model's names."""
        raise NotImplementedError

    def is_optional(self, name: str) -> bool:
        """Whether this tensor may be in only one of the model and `init_from`."""
        return False

    def guard_frozen(self, weights: Weights, resumed: bool) -> None:
        """For a part that must never change: note `init_from`'s weights in `assets`, or check a checkpoint's.

        Runs on one rank, with whole tensors.
        """

    def is_guarded(self, name: str) -> bool:
        """Whether `guard_frozen` reads this tensor at a resume."""
        return False

    def begin(self, weights: Weights, loaded: frozenset[str]) -> None:
        """Finish a new model in place, such as by copying a teacher; `loaded` came from `init_from`.

        `weights` are this rank's shards. Tensors of one shape are sharded alike.
        """

    def parameter_group(self, name: str, parameter: Tensor, owner: nn.Module) -> Group:
        return Group(weight_decay=float(parameter.ndim > 1 and not isinstance(owner, nn.Embedding)))

    def is_moved(self, name: str) -> bool:
        """Whether `after_update` changes this parameter, which has no gradient."""
        return False

    def is_averaged(self, name: str, parameter: Tensor) -> bool:
        """Whether the spec's EMAs follow this parameter."""
        return parameter.requires_grad

    # ---- Objective

    @property
    @abstractmethod
    def terms(self) -> Mapping[str, float]:
        """Each term's weight in the loss. A term of weight 0 is only logged."""

    @abstractmethod
    def counts(self, batch: Batch) -> Mapping[str, float]:
        """Each term's denominator and each counter, from the batch while it is still on the CPU."""

    @abstractmethod
    def size(self, batch: Batch) -> Size:
        """For the run's throughput and utilisation. The batch is still on the CPU."""

    def variants(self, batch: Batch) -> Sequence[Batch]:
        """This batch in each form that takes another path through the blocks, so that all are compiled at the start."""
        return [batch]

    def joined(self, batches: Sequence[Batch]) -> Batch | None:
        """Several of one dataset as one batch with the same sums, if they are so small that one pass is quicker."""
        return None

    @abstractmethod
    def sums(self, model: Model, batch: Batch) -> Mapping[str, Tensor]:
        """Each term, summed over the micro-batch. torch's generator is seeded for the slot."""

    def after_update(self, weights: Weights, progress: float) -> Mapping[str, float]:
        """Runs on this rank's shards after each update that was not skipped. Returns values to log."""
        return {}

    # ---- Results

    @abstractmethod
    def evaluate(self, model: Model, corpus: Corpus, report: Report) -> None:
        """Score `corpus.validation` and render samples, with draws that follow from the examples' ids."""

    @abstractmethod
    def render(self, model: Model, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        """Only samples, and only those with these numbers, for `samples.every_steps`. Prompts and draws are fixed."""

    def evaluation_inputs(self, corpus: Corpus) -> Any:
        """What `evaluate` reads besides `corpus.validation`, as JSON values. Stored scores are reused only if equal."""
        return None

    def comparison_key(self) -> Any:
        """Two models' scores can be compared, and one's examples serve the other, only if this is equal."""
        present = [path for path in (self.assets / name for name in self.scaled_by) if path.exists()]
        return [self.preparation_settings(), *map(sha256, present)]

    def export_release(self, weights: Weights, progress: Progress, folder: Path) -> bool:
        """Write the makers' format, and say so. Otherwise the export is in ours."""
        return False

    @abstractmethod
    def inference(self, model: Model) -> Any:
        """What `dalsegno.load` returns. `dalsegno generate` calls its `write(options, path)`."""


AnyMethod = Method[Any, Any, Any]


def make_method(spec: RunSpec, assets: Path, files: Files, device: torch.device) -> AnyMethod:
    kind = getattr(spec, "owner", None) or method_class(spec.method)
    if issubclass(kind, Method):
        return kind(spec, assets, files, device)
    from ..own.adapter import Adapter  # which stands on this module

    return Adapter(cast(Any, spec), assets, files, device)
