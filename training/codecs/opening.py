"""Loads the codec that a spec names, and holds it to the spec's sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError

from dalsegno.errors import DalSegnoError, DataError, Problem, SpecError
from dalsegno.spec.codecs import is_own_codec
from dalsegno.storage.fetching import model_folder
from dalsegno.storage.locations import is_absolute

from ..checkpoints.stored_code import import_from
from ..data.files import Files
from .codec import Codec
from .coder import Coder
from .pretrained import KINDS

PREPARED_BY = (
    "codecs/code*.py",
    "codecs/mel.py",
    "codecs/pretrained.py",
    "media/mel.py",
)  # for a method's `prepared_by`
TRIED_FRAMES = 16  # or a second's worth, if that is more


class Choice(NamedTuple):
    """A codec that has weights, as a spec names it."""

    kind: str
    name: str | None
    subfolder: str | None
    sample_rate: int
    hop: int
    channels: int
    code: str | None  # the run's, which holds a user's class
    fields: Mapping[str, str]  # where the spec gives the kind, the name and each size

    def identity(self, files: Files) -> Any:
        """Changes when the latents would, so that what was prepared with another codec is not reused."""
        weights = sorted(file for _, file in files.below(self.name)) if self.name and is_absolute(self.name) else None
        return [self.kind, weights or self.name, self.subfolder, self.code if is_own_codec(self.kind) else None]


def check_class(found: Any, path: str, field: str) -> type[Codec]:
    if not (isinstance(found, type) and issubclass(found, Codec)):
        raise SpecError(Problem(field, f"'{path}' should be a subclass of dalsegno.Codec"))
    if lacking := sorted(found.__abstractmethods__):
        raise SpecError(Problem(field, f"'{path}' needs the method {' and '.join(lacking)}"))
    return found


def open_coder(choice: Choice, device: torch.device) -> Coder:
    codec = _own(choice, device) if is_own_codec(choice.kind) else _published(choice, device)
    for size in ("sample_rate", "hop", "channels"):
        if (theirs := getattr(codec, size, None)) != (ours := getattr(choice, size)):
            owner = choice.kind if is_own_codec(choice.kind) else choice.name
            raise DataError(f"{choice.fields[size]}: it is {ours}; '{owner}' has {theirs or f'no {size}'}")
    coder = Coder(codec, device)
    if is_own_codec(choice.kind):  # or a fault in `decode` would show only in the first samples, after all the training
        frames = max(TRIED_FRAMES, choice.sample_rate // choice.hop)
        coder.decode(np.random.default_rng(0).normal(0, 0.1, (frames, choice.channels)).astype(np.float32))
    return coder


def _place(choice: Choice) -> str | None:
    """A hub id as it is, and a folder or URI as a local folder."""
    return str(model_folder(choice.name)) if choice.name and is_absolute(choice.name) else choice.name


def _own(choice: Choice, device: torch.device) -> Codec:
    field = choice.fields["kind"]
    return check_class(import_from(choice.code, choice.kind, field), choice.kind, field)(_place(choice), device)


def _published(choice: Choice, device: torch.device) -> Codec:
    field = choice.fields["name"]
    try:
        if place := _place(choice):
            return KINDS[choice.kind](place, device, choice.subfolder)
    except ImportError as error:
        raise DataError(f"{field}: this needs the package {error.name}; install it") from None
    except (OSError, ValueError, RuntimeError, SafetensorError, DalSegnoError) as error:
        raise DataError(f"{field}: cannot load '{choice.name}': {error}") from None
    raise DataError(f"{field}: audio needs an autoencoder; name one, or set {choice.fields['kind']}: mel")
