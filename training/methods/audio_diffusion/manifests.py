"""Audio files, listed by a folder or a manifest, and encoded once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.arrays import read_npy
from ...data.entries import AUDIO_COLUMNS, Entry, Prepared, Unusable, folder_entries, located, manifest_entries
from ...data.files import File, Files
from ...data.tables import TABLE_SUFFIXES
from ...media.audio import AUDIO_SUFFIXES, AudioError
from .codecs import Codec
from .options import Model as Options
from .rows import Kind, at, row_facts, unpaired_kind
from .semantic import Features, checked_codes, narrowed
from .spec import Spec

ALONGSIDE = ("context", "infill", "stem")
COLUMNS = {
    "chosen": ("chosen",),
    "audio": ("audio", "path", *AUDIO_COLUMNS),
    "rejected": ("rejected",),
    **{role: (role,) for role in ALONGSIDE},
}


def list_audio(files: Files, uri: str, spec: Spec) -> Iterator[Entry]:
    """In an entry, the role `audio` is the only side or the chosen one."""
    if File(uri).suffix not in TABLE_SUFFIXES:
        for entry in folder_entries(files, uri, AUDIO_SUFFIXES, "audio"):
            yield replace(entry, fields={"kind": "clips"})
        return
    entries = list(manifest_entries(files, uri, COLUMNS))
    is_paired = any("chosen" in entry.files or "rejected" in entry.files for entry in entries)
    kind = "pairs" if is_paired else unpaired_kind([entry.fields for entry in entries], spec)
    for entry in entries:
        with at(entry.where):
            yield _checked(entry, kind, uri, spec.model)


def _checked(entry: Entry, kind: Kind, manifest: str, options: Options) -> Entry:
    sides = ("chosen", "rejected") if kind == "pairs" else ("audio",)
    if missing := next((side for side in sides if side not in entry.files), None):
        what = "this pair" if kind == "pairs" else "this row"
        raise ValueError(f"{what} has no {missing} file; add one or remove the line")
    if kind == "pairs" and entry.files["chosen"] == entry.files["rejected"]:
        raise ValueError("chosen and rejected are the same file")
    named = {"audio" if role == "chosen" else role: entry.files[role] for role in sides}
    named |= {role: entry.files[role] for role in options.heard if role in entry.files}
    fields, codes = row_facts(entry.fields, kind), entry.fields.get("semantic")
    unused = [role for role in ALONGSIDE if role in entry.files and role not in named]
    if codes is not None and not options.semantic.length:
        unused.append("semantic")
    elif isinstance(codes, str) and codes.lower().endswith(".npy"):
        named["semantic"] = File(located(codes, manifest))
    elif codes is not None:
        fields["semantic"] = checked_codes(codes, options.semantic).tolist()
    if unused:
        fields["unused"] = unused
    return Entry(entry.id, named, fields, entry.where, str(entry.fields.get("group", entry.group)))


def prepare_audio(files: Files, entry: Entry, options: Options, codec: Codec, features: Features | None) -> Prepared:
    arrays = {}
    for role, file in entry.files.items():
        if role != "semantic":
            try:
                with files.open(file) as stream:
                    arrays[role] = codec.read(stream)
            except AudioError as error:
                raise Unusable(str(error) if len(entry.files) == 1 else f"'{file.uri}': {error}") from None
            if not np.isfinite(arrays[role]).all():
                raise Unusable(f"'{file.uri}' gives latents that are not finite")
    facts: dict[str, Any] = {key: value for key, value in entry.fields.items() if key != "semantic"}
    facts["frames"] = {role: len(latents) for role, latents in arrays.items()}

    seconds = len(arrays["audio"]) / options.codec.frame_rate
    if "semantic" in entry.files or "semantic" in entry.fields:
        longest = max(len(arrays.get(side, ())) for side in ("audio", "rejected")) / options.codec.frame_rate
        arrays["codes"] = _given_codes(files, entry, options, longest)
        facts["codes"] = len(arrays["codes"])
    elif features:
        with files.path(entry.files["audio"]) as path:
            frames = features.read(path, seconds)
        arrays["features"], facts["features"] = narrowed(frames).astype(np.float16), list(frames.shape)
    return Prepared(facts, arrays)


def _given_codes(files: Files, entry: Entry, options: Options, seconds: float) -> np.ndarray:
    file, rate = entry.files.get("semantic"), options.semantic.rate
    if file is None:
        codes = checked_codes(entry.fields["semantic"], options.semantic)
    else:
        with at(f"{entry.where}: '{file.uri}'"):
            codes = checked_codes(read_npy(files.read(file)), options.semantic)
    if len(codes) > 1.1 * seconds * rate + 2:
        raise Unusable(
            f"{len(codes)} semantic codes are too many for {seconds:.1f} s at model.semantic.rate ({rate:g})"
        )
    return codes
