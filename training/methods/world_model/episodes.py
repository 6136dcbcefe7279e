"""Episodes: those of HMA folders are read in place, and videos and LeRobot data sets are encoded once."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, PositiveInt, ValidationError

from dalsegno.errors import DataError
from dalsegno.spec.options import explain

from ...data.arrays import read_array
from ...data.corpus import Example
from ...data.entries import Entry, Prepared
from ...data.files import File, Files
from ...data.holding_out import held_out
from ...data.prepared import PreparedCache
from ...data.tables import read_document
from ...media.video import VideoReader
from . import lerobot_rows
from .actions import Actions, read_actions
from .codecs import Codec, Pixels
from .layout import MAKERS_SCALE, Shape
from .sources import EPISODE_IDS, LATENTS, METADATA

PIXEL_ENCODER = "pixels"  # the `encoder_type` of a folder whose cells hold pixels
CHECKED_FRAMES, ENCODED_FRAMES = 1 << 16, 256  # at a time
_FLOATS = {"float16": "<f2", "float32": "<f4", "float64": "<f8"}


class Metadata(BaseModel):
    num_images: PositiveInt
    h: PositiveInt
    w: PositiveInt
    latent_channels: PositiveInt
    token_dtype: str = "float16"
    action_dim: PositiveInt = 1
    encoder_type: str | None = None
    encoder_name_or_path: str | None = None


class Facts(NamedTuple):
    """What the index keeps of an episode."""

    frames: int
    shape: Any  # the three numbers of a Shape
    is_pixels: bool
    hz: float | None
    action_width: int
    action_columns: list[str] | None = None
    # Only in an HMA folder, but for the `start` in a file that holds other episodes too:
    encoder: str | None = None
    dtype: str = ""
    start: int = 0
    folder_frames: int | None = None


def prepare_folder(files: Files, entry: Entry, frames: int, stride: int | None) -> Iterator[Prepared]:
    """The episodes of an HMA folder, after checking its files against its metadata."""
    folder, fields = entry.fields["folder"], entry.fields
    try:
        metadata = _metadata(read_document(files.read(entry.files[METADATA]), entry.files[METADATA].uri))
        _check_sizes(entry, metadata)
        for key, file in _action_files(entry).items():
            for first in range(0, metadata.num_images, CHECKED_FRAMES):
                values = _rows(files, file, "<f4", metadata.num_images, slice(first, first + CHECKED_FRAMES))
                if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
                    raise ValueError(f"{key} is not finite at frame {first + broken[0]}")
        ids = np.frombuffer(files.read(entry.files[EPISODE_IDS]), "<i4")
        if len(falls := np.flatnonzero(ids[1:] < ids[:-1])):
            raise ValueError(f"{EPISODE_IDS} decreases at frame {falls[0] + 1}; episodes must lie end to end, in order")
    except ValueError as error:
        raise DataError(f"'{folder}': {error}") from None

    shared = Facts(
        frames=0,
        shape=(metadata.h, metadata.w, metadata.latent_channels),
        is_pixels=metadata.encoder_type == PIXEL_ENCODER,
        hz=fields["hz"],
        action_width=metadata.action_dim if _action_files(entry) else 0,
        encoder=metadata.encoder_name_or_path,
        dtype=_FLOATS[metadata.token_dtype],
        folder_frames=metadata.num_images,
    )
    episodes = {
        str(number): shared._replace(start=int(start), frames=int(length))
        for number, start, length in zip(*np.unique(ids, return_index=True, return_counts=True), strict=True)
    }
    usable = [name for name, facts in episodes.items() if window_starts(facts, frames, stride_of(facts.hz, stride))]
    held = held_out(usable, *fields["split"]) if fields["split"] else set()
    for name, facts in episodes.items():
        yield Prepared(facts._asdict(), part=name, held_out=fields["held_out"] or name in held)


def _metadata(document: dict[str, Any]) -> Metadata:
    dtype = document.get("token_dtype", "float16")
    if dtype == "uint8":
        raise ValueError("it holds raw frames, not latents; encode them, or give the episodes as video files")
    if document.get("quantized") or str(dtype) not in _FLOATS:
        raise ValueError(f"it holds discrete tokens ({dtype}), and this method needs a VAE's continuous latents")
    try:
        metadata = Metadata.model_validate(document)
    except ValidationError as error:
        raise ValueError(f"{METADATA}: {explain(error.errors()[0])}") from None
    block = Shape(metadata.h, metadata.w, metadata.latent_channels).pixel_block
    if metadata.encoder_type == PIXEL_ENCODER and 3 * block**2 != metadata.latent_channels:
        raise ValueError(f"{METADATA}: {metadata.latent_channels} channels are no square of RGB pixels")
    return metadata


def _action_files(entry: Entry) -> dict[str, File]:
    return {key: file for key, file in entry.files.items() if key.startswith("actions/")}


def _rows(files: Files, file: File, dtype: str, frames: int, wanted: slice) -> np.ndarray:
    """Of one of an HMA folder's files, which has a row for each of its `frames`."""
    with files.open(file) as stream:
        return read_array(stream, dtype, (frames, file.size // frames // np.dtype(dtype).itemsize), [wanted])


def _check_sizes(entry: Entry, metadata: Metadata) -> None:
    frames, shape = metadata.num_images, Shape(metadata.h, metadata.w, metadata.latent_channels)
    for key, each, what in (
        (LATENTS, math.prod(shape) * np.dtype(metadata.token_dtype).itemsize, f"{shape} {metadata.token_dtype}"),
        (EPISODE_IDS, 4, "one int32"),
    ):
        if (size := entry.files[key].size) != frames * each:
            raise ValueError(
                f"{key} has {size:,} bytes, but {METADATA} says {frames:,} frames of {what}, which is {frames * each:,}"
            )
    sizes = {key: file.size for key, file in _action_files(entry).items()}
    if not sizes:
        return
    if sum(sizes.values()) != 4 * frames * metadata.action_dim or any(
        not n or n % (4 * frames) for n in sizes.values()
    ):
        listed = ", ".join(f"{key} has {size:,} bytes" for key, size in sizes.items())
        raise ValueError(
            f"the actions do not match the frames: {listed}, but {METADATA} says {frames:,} frames "
            f"of {metadata.action_dim} (action_dim) float32, which is {4 * frames * metadata.action_dim:,}"
        )


def prepare_video(files: Files, entry: Entry, codec: Codec, size: tuple[int, int]) -> Prepared:
    with files.open(entry.files["video"]) as stream:
        latents = _encoded(reader := VideoReader(stream, size), codec)
    actions, columns, _ = _actions_beside(files, entry, len(latents))
    hz = entry.fields["hz"] or reader.rate
    if reader.is_uneven:
        gaps = f"{1000 * reader.gaps.min():.0f} to {1000 * reader.gaps.max():.0f} ms apart"
        print(f"note: the frames of {entry} are {gaps}; each keeps its action, and they count as {hz:g} Hz", flush=True)
    facts = Facts(len(latents), latents.shape[1:], isinstance(codec, Pixels), hz, actions.shape[1], columns)
    return Prepared(facts._asdict(), {"latents": latents, "actions": actions}, held_out=entry.fields["held_out"])


def _actions_beside(files: Files, entry: Entry, frames: int) -> Actions:
    if (table := entry.files.get("actions")) is None:
        return Actions(np.zeros((frames, 0), np.float32), None)
    with files.open(table) as stream:
        actions = read_actions(stream, table.uri)
    video, count = entry.files["video"].uri, len(actions.values)
    if count not in (frames, frames - 1):
        raise DataError(
            f"'{posixpath.dirname(video)}': {posixpath.basename(video)} has {frames} frames, but "
            f"{posixpath.basename(table.uri)} has {count} actions; give one a frame (the last may lack it)"
        )
    if actions.gap and count < frames:  # it is not the last frame, then, that lacks its action
        raise DataError(f"{table.uri}, line {actions.gap}: there is no action here, and the table is one row short")
    return actions


def prepare_lerobot(files: Files, entry: Entry, codec: Codec, size: tuple[int, int]) -> Prepared:
    fields, rows = entry.fields, lerobot_rows.read_rows(files, entry)
    latents = _encoded(lerobot_rows.read_frames(files, entry, rows, size), codec)
    own = lerobot_rows.frames_of_rows(rows, len(latents), fields["hz"])
    before = _frames_before(entry, rows)
    length, width = rows.actions.shape
    columns = fields["columns"] if len(fields["columns"] or ()) == width else None  # some name the axis, as ["actions"]
    facts = Facts(
        length, latents.shape[1:], isinstance(codec, Pixels), fields["hz"], width, columns, start=before + own.start
    )
    arrays = {"latents": latents[own], "actions": rows.actions}
    # An example is known by its first file and its part, and that file may hold other episodes.
    return Prepared(facts._asdict(), arrays, part=str(fields["episode"]), held_out=fields["held_out"])


def _frames_before(entry: Entry, rows: lerobot_rows.Rows) -> int:
    """Those of other episodes, in the file that holds this one's frames."""
    return round((entry.fields["span"] or [0])[0] * entry.fields["hz"]) if "video" in entry.files else rows.first


def _encoded(frames: Iterable[np.ndarray], codec: Codec) -> np.ndarray:
    remaining, parts = iter(frames), []
    while some := list(islice(remaining, ENCODED_FRAMES)):
        parts.append(codec.encode(np.stack(some)).half().numpy())
    return np.concatenate(parts)


def stride_of(hz: float | None, chosen: int | None) -> int:
    """HMA's rule, which brings every domain to about 2 Hz."""
    return chosen or max(int((hz or 1) / 2), 1)


def window_starts(facts: Facts, frames: int, stride: int) -> int:
    """How many of an episode's first frames can begin a window."""
    count = facts.frames - (frames - 1) * stride
    if facts.folder_frames is not None:  # HMA's loader stops a whole window and one frame before the file's end
        count = min(count, facts.folder_frames - frames * stride - facts.start)
    return max(count, 0)


class Episode:
    """Reads parts of a prepared episode. Frames are counted from its first."""

    def __init__(self, example: Example, files: Files, prepared: PreparedCache) -> None:
        self._example, self._files, self._prepared = example, files, prepared
        self.facts = Facts(**example.facts)

    @property
    def id(self) -> str:
        return self._example.id

    @property
    def folder(self) -> str:
        return self._example.entry.fields["folder"]

    @property
    def uri(self) -> str:
        files = self._example.entry.files
        return (files.get("video") or files.get("rows") or files[LATENTS]).uri

    @property
    def is_filmed(self) -> bool:
        """Whether its source has frames, and not only latents."""
        return LATENTS not in self._example.entry.files

    def raw_frames(self, size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
        """The first so many, as they were before they were encoded."""
        if "rows" in (entry := self._example.entry).files:
            rows = lerobot_rows.read_rows(self._files, entry)
            first = self.facts.start - _frames_before(entry, rows)
            yield from islice(lerobot_rows.read_frames(self._files, entry, rows, size), first, first + count)
        else:
            with self._files.open(entry.files["video"]) as stream:
                yield from islice(VideoReader(stream, size), count)

    def latents(self, first: int, count: int, stride: int) -> np.ndarray:  # -> [count, height, width, channels]
        facts, stop = self.facts, first + (count - 1) * stride + 1
        if self._example.has_arrays:
            latents = self._prepared.array(self._example, "latents", slice(first, stop, stride)).astype(np.float32)
        else:
            height, width, channels = facts.shape
            stored = self._stored(self._example.entry.files[LATENTS], facts.dtype, first, stop, stride)
            latents = np.moveaxis(stored.reshape(-1, channels, height, width), 1, -1).astype(np.float32) * MAKERS_SCALE
        if not np.isfinite(latents).all():
            raise DataError(f"'{self.folder}': the latents of {self.id} are not finite in frames {first} to {stop - 1}")
        return latents

    def actions(self, first: int = 0, count: int | None = None) -> np.ndarray:  # -> [count, width]; default: all
        """Past the episode's end, an HMA folder gives the next episode's actions, and a video repeats its last."""
        stop = first + (count or self.facts.frames)
        if not self.facts.action_width:
            return np.zeros((stop - first, 0), np.float32)
        if not self._example.has_arrays:
            files = _action_files(self._example.entry).values()
            return np.concatenate([self._stored(file, "<f4", first, stop) for file in files], 1)
        actions = self._prepared.array(self._example, "actions", slice(first, stop))
        return np.pad(actions, ((0, count - len(actions)), (0, 0)), "edge") if count else actions

    def _stored(self, file: File, dtype: str, first: int, stop: int, stride: int = 1) -> np.ndarray:
        wanted = slice(self.facts.start + first, self.facts.start + stop, stride)
        return _rows(self._files, file, dtype, self.facts.folder_frames or 0, wanted)
