"""Audio from any source, encoded once."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source

from ...codecs.coder import Coder
from ...data.arrays import read_npy
from ...data.columns import Columns
from ...data.entries import AUDIO_COLUMNS, Entry, Prepared, Skipped, Unusable, located, manifest_rows
from ...data.files import File, Files
from ...data.listing import Listing, Wanted
from ...data.packs import is_packed
from ...data.segments import SPAN
from ...data.sounds import Sample, prepare_samples
from ...data.sources import list_source
from ...data.splits import Purpose
from ...media.audio import AUDIO_SUFFIXES, AudioError
from .options import Model as Options
from .rows import Kind, at, needs_labels, row_facts, unpaired_kind
from .semantic import Features, checked_codes, narrowed
from .spec import Spec

ALONGSIDE = ("context", "infill", "stem")
CELLS = ("text", "aligned_text", "semantic", "label", "weight", "infill_start", "infill_end", "group")
COLUMNS = Columns(
    {
        "chosen": ("chosen",),
        "audio": ("audio", "path", *AUDIO_COLUMNS),
        "rejected": ("rejected",),
        **{role: (role,) for role in ALONGSIDE},
    },
    {cell: (cell,) for cell in CELLS} | {"label": ("label", "cls")},
)


def describes_maps(files: Files, uri: str) -> bool:
    """A `.json` file does, unless it has rows that name audio, as NeMo's do."""
    if File(uri).suffix != ".json":
        return False
    with suppress(DataError, StopIteration):
        cells = next(manifest_rows(files, uri, uri, COLUMNS.files)).cells
        return "latents" in cells or not any(alias in cells for names in COLUMNS.files.values() for alias in names)
    return True


def list_audio(files: Files, source: Source, purpose: Purpose, spec: Spec) -> Listing:
    """In an entry, the role `audio` is the only side or the chosen one."""
    listing = list_source(files, source, purpose, Wanted(COLUMNS, AUDIO_SUFFIXES))
    has_labels = "label" in listing.packed or any("label" in entry.fields for entry in listing)
    kind: Kind = "labelled" if has_labels and needs_labels(spec) else "clips"
    if {"chosen", "rejected"} & listing.packed.union(role for entry in listing for role in entry.files):
        kind = "pairs"
    elif all(entry.where and entry.source == source.uri for entry in listing):
        kind = unpaired_kind((entry.fields for entry in listing), spec)  # elsewhere 0 and 1 are mostly classes
    if has_labels and kind != "labelled":
        listing.unused_columns.add("label")
    return listing.amended(lambda entry: _checked(entry, kind, spec.model))


def _checked(entry: Entry, kind: Kind, options: Options) -> Entry:
    if is_packed(entry):
        return replace(entry, fields=entry.fields | {"kind": kind})
    with at(entry.where or entry.id):
        columns, fields = _row(entry.files, entry.fields, kind, options)
        if kind == "pairs" and entry.files["chosen"] == entry.files["rejected"]:
            raise ValueError("chosen and rejected are the same file")
    named = {role: entry.files[column] for role, column in columns.items()}
    if isinstance(fields.get("semantic"), str):
        named["semantic"] = File(located(fields.pop("semantic"), entry.source))
    return replace(entry, files=named, fields=fields, group=str(entry.fields.get("group", entry.group)))


def _row(
    sounds: Collection[str], cells: dict[str, Any], kind: Kind, options: Options
) -> tuple[dict[str, str], dict[str, Any]]:
    """Which of a row's sounds has each role, and what its cells say. Raises ValueError."""
    sides = ("chosen", "rejected") if kind == "pairs" else ("audio",)
    if missing := next((side for side in sides if side not in sounds), None):
        what = "this pair" if kind == "pairs" else "this row"
        raise ValueError(f"{what} has no {missing} file; add one or remove the line")
    roles = {"audio" if role == "chosen" else role: role for role in sides}
    roles |= {role: role for role in options.heard if role in sounds}
    fields, codes = row_facts(cells, kind), cells.get("semantic")
    unused = [role for role in ALONGSIDE if role in sounds and role not in roles]
    if codes is not None and not options.semantic.length:
        unused.append("semantic")
    elif isinstance(codes, str) and codes.lower().endswith(".npy"):
        fields["semantic"] = codes
    elif codes is not None:
        fields["semantic"] = checked_codes(codes, options.semantic).tolist()
    if unused:
        fields["unused"] = unused
    return roles, fields | {SPAN: cells[SPAN]} if SPAN in cells else fields


def prepare_audio(
    files: Files, entry: Entry, options: Options, codec: Coder, features: Features | None
) -> Iterator[Prepared | Skipped]:
    return prepare_samples(files, entry, COLUMNS, partial(_prepare, entry, options, codec, features))


def _prepare(entry: Entry, options: Options, codec: Coder, features: Features | None, sample: Sample) -> Prepared:
    if sample.part:
        roles, fields = _row(sample.sounds, sample.cells, entry.fields["kind"], options)
    else:
        roles, fields = {role: role for role in entry.files if role != "semantic"}, entry.fields
    arrays = {}
    for role, sound in roles.items():
        name = f"its {sound}" if sample.part else f"'{entry.files[role].uri}'"
        try:
            with sample.open(sound, is_cut=role != "context") as audio:  # which comes before, and not alongside
                arrays[role] = codec.encode_opened(audio)
        except (AudioError, Unusable) as error:
            raise Unusable(str(error) if len(sample.sounds) == 1 else f"{name}: {error}") from None
        if not np.isfinite(arrays[role]).all():
            raise Unusable(f"{name} gives latents that are not finite")
    facts: dict[str, Any] = {key: value for key, value in fields.items() if key not in ("semantic", SPAN)}
    facts["frames"] = {role: len(latents) for role, latents in arrays.items()}

    seconds = len(arrays["audio"]) / options.codec.frame_rate
    if "semantic" in entry.files or "semantic" in fields:
        longest = max(len(arrays.get(side, ())) for side in ("audio", "rejected")) / options.codec.frame_rate
        arrays["codes"] = _given_codes(sample.files, entry, fields, options, longest)
        facts["codes"] = len(arrays["codes"])
    elif features:
        with sample.open(roles["audio"]) as audio:
            frames = features.read(audio, seconds)
        arrays["features"], facts["features"] = narrowed(frames).astype(np.float16), list(frames.shape)
    return Prepared(facts, arrays, group=str(sample.cells.get("group", "")) if sample.part else "")


def _given_codes(files: Files, entry: Entry, fields: dict[str, Any], options: Options, seconds: float) -> np.ndarray:
    file, rate = entry.files.get("semantic"), options.semantic.rate
    if file is None:
        codes = checked_codes(fields["semantic"], options.semantic)
    else:
        with at(f"{entry.where}: '{file.uri}'"):
            codes = checked_codes(read_npy(files.read(file)), options.semantic)
    if len(codes) > 1.1 * seconds * rate + 2:
        raise Unusable(
            f"{len(codes)} semantic codes are too many for {seconds:.1f} s at model.semantic.rate ({rate:g})"
        )
    return codes
