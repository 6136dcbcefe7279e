"""A built-in method as a class to subclass, with the three public names that a method of one's own has."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.errors import DalSegnoError
from dalsegno.spec.registry import method_class
from dalsegno.spec.sections import Source
from dalsegno.storage.locations import parent
from dalsegno.storage.model_folders import Progress

from ..engine.method import Weights
from .draws import drawing_from, redirect_imported_names
from .readers import read_through
from .specs import defines, derive_spec


def changeable(method: str, name: str) -> type:
    base: Any = method_class(method)

    class Changeable(base):
        def __init_subclass__(cls) -> None:
            super().__init_subclass__()
            if method == "world_model" and defines(cls, "data"):
                raise TypeError(f"{cls.__name__}.data: world_model reads folders of episodes, and takes no rows")
            cls.Spec = derive_spec(cls)
            # The built-in knows no initial values for a user's layers, so they keep their constructors'.
            cls.is_built_empty = not defines(cls, "model")

        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            read_through(self.files)
            redirect_imported_names()

        def data(self, source: str) -> Iterable[Mapping[str, Any]] | None:
            """A source as the rows of this method's manifest, or None to have it read as usual."""
            return None

        def model(self) -> nn.Module:
            """The built-in's. Change it or its parts, and keep the names and shapes that the rest uses."""
            return super().build()

        def loss(self, model: Any, batch: Any) -> dict[str, Tensor]:
            """Each of the built-in's terms, summed over the batch."""
            return dict(super().sums(model, batch))

        def readable(self, source: Source) -> Source:
            with drawing_from(0):
                if (rows := self.data(source.uri)) is None:
                    return source
                lines = "".join(json.dumps(dict(row), default=str) + "\n" for row in rows)
            folder = parent(source.uri) if self.files.is_file(source.uri) else source.uri.rstrip("/")
            manifest = f"{folder}/rows of {type(self).__name__}.jsonl"
            self.files.in_memory[manifest] = lines.encode()
            return source.model_copy(update={"uri": manifest})

        def build(self) -> nn.Module:
            return self.model()

        def sums(self, model: Any, batch: Any) -> Mapping[str, Tensor]:
            with drawing_from(torch.initial_seed(), torch_too=False):
                sums = self.loss(model, batch)
            if not isinstance(sums, Mapping) or set(sums) != set(self.terms):
                raise DalSegnoError(
                    f"{type(self).__name__}.loss should return a sum under each of {list(self.terms)}, as "
                    "super().loss does; add a term of your own to one of those"
                )
            return sums

        def joined(self, batches: Sequence[Any]) -> Any:
            """A user's model or loss may draw, or set the examples of a micro-batch against each other."""
            return None if defines(type(self), "model") or defines(type(self), "loss") else super().joined(batches)

        def export_release(self, weights: Weights, progress: Progress, folder: Path) -> bool:
            """The makers' format holds only the makers' model."""
            return not defines(type(self), "model") and super().export_release(weights, progress, folder)

    Changeable.__name__ = Changeable.__qualname__ = name
    return Changeable
