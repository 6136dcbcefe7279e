"""Lists a source: a mixture file, an HMA folder, or a folder of videos with their actions."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source, name_sources
from dalsegno.storage.locations import absolute, parent
from dalsegno.storage.store import open_store

from ...data.corpus import held_out
from ...data.entries import Entry
from ...data.files import File, Files
from ...data.tables import read_document
from ...media.video import VIDEO_SUFFIXES
from .actions import ACTION_SUFFIXES
from .spec import Data

METADATA, LATENTS, EPISODE_IDS = "metadata.json", "video.bin", "segment_ids.bin"
TEMPLATES = (
    "{domain}_vae_max1000000_{split}",
    "{domain}_noquant_temporalvae_shard0_of_1_{split}",
    "{domain}_{split}",
    "{domain}/{split}",
    "{domain}",
)
Side = Literal["train", "val", "both"]  # `both`: some of the folder's episodes are held out


def domain_name(text: str) -> str:
    """As it appears in metrics and in the names of tensors."""
    return re.sub(r"[^\w\-]+", "_", unicodedata.normalize("NFC", text).replace("_noquant", "").strip())


def list_source(files: Files, source: Source, side: Side, options: Data) -> Iterator[Entry]:
    if File(source.uri).suffix not in (".yaml", ".yml"):
        by_default = re.escape(name_sources(source.uri)[0]["name"]) + r"(_\d+)?"
        given = None if re.fullmatch(by_default, str(source.name)) else source.name
        yield from _list_folder(files, source.uri, given, side, options)
        return
    for domain in _mixture_domains(files, source.uri):
        for folder, own_side in _domain_folders(files, source.uri, domain, side, options):
            yield from _list_folder(files, folder, domain, own_side, options)


def _mixture_domains(files: Files, uri: str) -> list[str]:
    listed = read_document(files.read(File(uri)), uri).get("domains")
    words = re.split(r"[,\n]", listed) if isinstance(listed, str) else listed
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise DataError(f"{uri}: `domains` should name the domains, with commas between them")
    domains = [word.strip() for word in words if word.strip()]
    if not domains:
        raise DataError(f"{uri}: `domains` is empty")
    if repeated := [name for name, count in Counter(map(domain_name, domains)).items() if count > 1]:
        raise DataError(f"{uri}: the domain '{repeated[0]}' is listed twice")
    return domains


def _domain_folders(files: Files, mixture: str, domain: str, side: Side, options: Data) -> list[tuple[str, Side]]:
    root = options.mixture_root or parent(mixture)
    templates = [options.folder_template] if options.folder_template else TEMPLATES

    def place(template: str, split: str) -> str:
        return absolute(template.format(domain=domain, split=split), root)

    def exists(folder: str) -> bool:
        return next(open_store(files.allow(folder)).list(), None) is not None

    wanted: Side = "val" if side == "val" else "train"
    template = next((one for one in templates if exists(place(one, "train")) or exists(place(one, "val"))), None)
    if template is None or not exists(place(template, wanted)):
        tried = ", ".join(one.format(domain=domain, split=wanted) for one in ([template] if template else templates))
        raise DataError(
            f"{mixture}: the domain '{domain}' has no folder in '{root}' (looked for {tried}); "
            "see data.mixture_root and data.folder_template"
        )
    if side == "both" and "{split}" in template and exists(place(template, "val")):
        return [(place(template, "train"), "train"), (place(template, "val"), "val")]
    return [(place(template, wanted), side)]


def _list_folder(files: Files, folder: str, domain: str | None, side: Side, options: Data) -> Iterator[Entry]:
    found = dict(files.below(folder))
    if not found:
        raise DataError(f"'{folder}' is not a folder, or is empty; give a folder or a mixture file (.yaml)")
    metadata = read_document(files.read(found[METADATA]), found[METADATA].uri) if METADATA in found else {}
    name, hz = posixpath.basename(folder), metadata.get("hz")
    if hz is not None and (not isinstance(hz, int | float) or not 0 < hz < 1e6):
        raise DataError(f"'{folder}': hz in {METADATA} should be a positive number, not {hz!r:.60}")
    domain = domain_name(domain or str(metadata.get("name") or name))
    fields = {"folder": folder, "domain": domain, "hz": hz, "held_out": side == "val"}
    # Its train and val folders may number their episodes alike, so the names tell them apart.
    prefix = f"{domain}/{name}" if name != domain else domain

    if LATENTS in found or EPISODE_IDS in found or "num_images" in metadata:
        if missing := [key for key in (LATENTS, EPISODE_IDS, METADATA) if key not in found]:
            raise DataError(f"'{folder}' has no {missing[0]}")
        own = {key: found[key] for key in (LATENTS, EPISODE_IDS, METADATA)}
        own |= {key: found[key] for key in sorted(found) if parent(key) == "actions"}
        split = [options.validation_share, options.max_validation_files] if side == "both" else None
        yield Entry(prefix, own, fields | {"split": split})
        return

    videos = [key for key, file in found.items() if file.suffix in VIDEO_SUFFIXES]
    if not videos:
        raise DataError(
            f"'{folder}' holds neither HMA's {LATENTS} nor videos ({', '.join(VIDEO_SUFFIXES)}); "
            "for a folder of several domains, list them in a mixture file"
        )
    held = held_out(videos, options.validation_share, options.max_validation_files) if side == "both" else set()
    tables = {posixpath.splitext(key)[0] + file.suffix: file for key, file in found.items()}
    neighbours = Counter(map(parent, videos))
    for key in videos:
        stems = [posixpath.splitext(key)[0]]
        if neighbours[parent(key)] == 1:
            stems.append(posixpath.join(parent(key), "actions"))
        names = [stem + suffix for stem in stems for suffix in ACTION_SUFFIXES]
        actions = next((tables[name] for name in names if name in tables), None)
        if actions is None:
            raise DataError(f"'{folder}': {key} has no actions; put them beside it in {names[0]} or {names[1]}")
        entry = Entry(f"{prefix}/{key}", {"video": found[key], "actions": actions}, fields)
        yield replace(entry, fields=fields | {"held_out": True}) if key in held else entry
