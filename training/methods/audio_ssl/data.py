"""Tracks from any source of audio, and random crops of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source

from ...data.columns import Columns
from ...data.corpus import Example, Split
from ...data.datasets import Dataset, Slot, Taken, outline
from ...data.entries import AUDIO_COLUMNS, Entry, Prepared, Skipped
from ...data.files import Files
from ...data.listing import Listing, Wanted
from ...data.prepared import PreparedCache
from ...data.segments import Audio
from ...data.sounds import Sample, open_sound, prepare_samples
from ...data.sources import list_source
from ...data.splits import KINDS, Purpose
from ...data.tables import column_name
from ...media.audio import AUDIO_SUFFIXES
from ...seeds import generator
from .labels import read_labels
from .masking import draw_masks
from .model import MelStatistics, front_end
from .spec import AudioData, Spec

STATISTICS_CLIPS = 256


class Clips(NamedTuple):
    waveform: Tensor  # [clips, samples]
    visible: Tensor  # [clips, some] token indices
    masked: Tensor  # [clips, the rest]


def _columns(options: AudioData) -> Columns:
    cells = {cell: (column_name(column),) for column, cell in _cell_names(options).items()}
    return Columns({"audio": ("path", *AUDIO_COLUMNS)}, cells | {"label": (column_name(options.label_column), "cls")})


def _cell_names(options: AudioData) -> dict[str, str]:
    """Under which an entry holds each probe's column."""
    label = column_name(options.label_column)
    return {
        column: "label" if column_name(column) == label else f"probe {column_name(column)}" for column in options.probes
    }


def label_cells(cells: Mapping[str, Any], options: AudioData) -> dict[str, Any]:
    """By the probes' columns, those that are not empty."""
    return {column: cells[cell] for column, cell in _cell_names(options).items() if cells.get(cell) is not None}


def listed_columns(listing: Listing, options: AudioData) -> set[str]:
    """The probes' columns that a source has."""
    packed = dict.fromkeys(listing.packed, True)
    rows = chain([packed], (one.fields for one in listing))
    return {column for cells in rows for column in label_cells(cells, options)}


def list_tracks(files: Files, source: Source, purpose: Purpose, options: AudioData) -> Listing:
    def labelled(entry: Entry) -> Entry:
        is_in_folder = options.labels_from_folders and entry.source != source.uri
        entry.fields.setdefault("label", _top_folder(entry.id) if is_in_folder else None)
        try:
            read_labels(label_cells(entry.fields, options), options.probes)
        except ValueError as error:
            raise DataError(f"{entry.where or entry.id}: {error}") from None
        return entry

    return list_source(files, source, purpose, Wanted(_columns(options), AUDIO_SUFFIXES)).amended(labelled)


def _top_folder(path: str) -> str | None:
    """Below that of a split, unless there is none below it: `train` is also a kind of sound."""
    folders = path.split("/")[:-1]
    return next((name for name in folders if name.lower() not in KINDS), folders[0] if folders else None)


def prepare_tracks(files: Files, entry: Entry, options: AudioData) -> Iterator[Prepared | Skipped]:
    return prepare_samples(files, entry, _columns(options), partial(_prepare_track, options, entry.fields))


def _prepare_track(options: AudioData, of_entry: dict[str, Any], sample: Sample) -> Prepared:
    with sample.open(for_crops=True):
        cells = of_entry | sample.cells
    facts: dict[str, Any] = {"label": None if cells["label"] is None else str(cells["label"])}
    if options.probes:
        facts["labels"] = read_labels(label_cells(cells, options), options.probes)
    return Prepared(facts, sample.extracted())


class Tracks:
    """Reads stretches of examples at the model's rate."""

    def __init__(self, files: Files, prepared: PreparedCache, rate: int) -> None:
        self._files, self._prepared, self.rate = files, prepared, rate

    def samples(self, track: Example) -> int:
        return round(track.facts["seconds"] * self.rate)

    def open(self, track: Example) -> AbstractContextManager[Audio]:
        return open_sound(self._files, self._prepared, track)

    def read(self, track: Example, start: int, length: int) -> np.ndarray:
        with self.open(track) as audio:
            return audio.read(self.rate, start, length)


class Crops(Dataset[Clips]):
    """A track has as many items as clips fit into it, so an epoch hears about as much audio as there is."""

    def __init__(self, spec: Spec, tracks: Tracks, split: Split, weight: float | None) -> None:
        super().__init__(split.name, weight, spec.train.micro_batch_size)
        self._spec, self._examples, self._tracks = spec, split.examples, tracks
        samples = np.fromiter(map(tracks.samples, split.examples), int)
        self._ends = (samples // spec.model.clip_samples).clip(min=1).cumsum()

    def __len__(self) -> int:
        return int(self._ends[-1])

    def crop(self, item: int, rng: np.random.Generator, taken: list[Taken] | None = None) -> np.ndarray:
        track, length = self._examples[int(self._ends.searchsorted(item, "right"))], self._spec.model.clip_samples
        samples, rate = self._tracks.samples(track), self._tracks.rate
        start = int(rng.integers(max(0, samples - length) + 1))
        waveform = self._tracks.read(track, start, length)
        if taken is not None:
            span = track.facts.get("start", 0) + start / rate, min(length, samples) / rate
            uri = track.entry.files["audio"].uri
            taken.append(Taken(track.id, uri, *span, "seconds", lambda: f"waveform {outline(waveform)}"))
        return waveform

    def load(self, items: Sequence[int], slot: Slot) -> Clips:
        waveform = np.stack([self.crop(item, slot.rng, slot.taken) for item in items])
        visible, masked = draw_masks(slot.rng, self._spec.model.grid, len(items), self._spec.objective, slot.progress)
        return Clips(*map(torch.from_numpy, (waveform, visible, masked)))


def mel_statistics(spec: Spec, datasets: Sequence[Crops]) -> MelStatistics:
    """Over a fixed draw of crops, shared equally among the sources."""
    rng, log_mel = generator("mel statistics"), front_end(spec.model)
    mels = [
        log_mel(torch.from_numpy(dataset.crop(item, rng))[None])
        for dataset in datasets
        for item in rng.integers(len(dataset), size=max(1, STATISTICS_CLIPS // len(datasets)))
    ]
    values = torch.cat(mels).double()
    values = values[values.isfinite()]
    return MelStatistics(values.mean().item(), max(values.std().item(), 1e-3))
