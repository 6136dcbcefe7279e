"""`dalsegno.Method`. It is no subclass of the engine's class, so no name of a user's can override a hook by chance."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from dalsegno.errors import DalSegnoError
from dalsegno.spec import RunSpec

from .specs import PlainSpec, derive_spec


class Method:
    """A method of your own. It needs `data`, `model` and `loss`; all else has a default.

    Nested classes named `Data`, `Model` and `Objective`, each a `dalsegno.Options`, add options to those sections.
    """

    Spec: ClassVar[type[RunSpec]] = PlainSpec
    # What `score` returns, and which end of each is good. The first is the run's primary score.
    scores: ClassVar[dict[str, Literal["lowest", "highest"]]] = {}
    # For a loss of several terms: the weight of each. All are charted, so one of weight 0 is a series of your own.
    terms: ClassVar[dict[str, float]] = {}

    spec: Any  # the run's, as in `self.spec.model.width`
    device: torch.device

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.Spec = derive_spec(cls, cls.scores)

    def data(self, source: str) -> Any:
        """The items of one source: anything with a length and an index, such as a list or a torch `Dataset`."""
        raise NotImplementedError

    def model(self) -> nn.Module:
        """On the CPU. It is also called where the data is not, so its sizes come from options."""
        raise NotImplementedError

    def loss(self, model: Any, batch: Any) -> Tensor | Mapping[str, Tensor]:
        """One value for each example, or their mean. With `terms`, that under each one's name."""
        raise NotImplementedError

    def load(self, item: Any, training: bool) -> Any:
        """An item as an example: read, cropped and augmented. It runs in forked processes, on the CPU."""
        return item

    def group(self, item: Any) -> str | None:
        """Items of one group, such as a speaker, fall on one side of the split and count once in an interval."""
        return None

    def collate(self, examples: list[Any]) -> Any:
        """Examples as a batch. Its tensors are moved to the device."""
        try:
            return default_collate(examples)
        except (RuntimeError, TypeError) as error:
            advice = "give them one shape in `load`, or define `collate`"
            raise DalSegnoError(f"the examples cannot be stacked into a batch; {advice} ({error})") from None

    def blocks(self, model: Any) -> Sequence[nn.Module]:
        """The units of sharding, compiling and recomputing. Every batch must use all of each."""
        return list(dict.fromkeys(_repeated_layers(model)))

    def predict(self, model: Any, batch: Any) -> Any:
        """The model's outputs, one for each example. Scores, scorers, samples and `dalsegno.load` stand on it."""
        if isinstance(batch, Mapping):
            return model(**batch)
        return model(batch[0] if isinstance(batch, list | tuple) else batch)

    def score(self, example: Any, output: Any) -> Mapping[str, float]:
        """One held-out example's values of `scores`. Tensors come as NumPy arrays."""
        return {}

    def sample(self, example: Any, output: Any, folder: Path) -> None:
        """Write files for people to hear or see: .wav, .mid, .png, .mp4, .webm or .txt."""


def _repeated_layers(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of several layers of one class."""
    children = list(module.children())
    is_stack = isinstance(module, nn.ModuleList | nn.Sequential) and len(children) > 1
    if is_stack and len(set(map(type, children))) == 1 and type(children[0]).forward is not nn.Module.forward:
        yield from (child for child in children if next(child.parameters(), None) is not None)
    else:
        for child in children:
            yield from _repeated_layers(child)
