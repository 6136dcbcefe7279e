"""Lists a source: a mixture file, an HMA folder, a LeRobot data set, or a folder of videos."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source, name_sources
from dalsegno.storage.locations import absolute, base_name, parent
from dalsegno.storage.store import open_store

from ...data.entries import Entry
from ...data.files import File, Files
from ...data.holding_out import held_out
from ...data.listing import Listing
from ...data.splits import Named, Purpose, choose, lying_in, split_of_folder
from ...data.tables import read_document
from ...media.video import VIDEO_SUFFIXES
from . import lerobot
from .actions import ACTION_SUFFIXES
from .spec import Data, Spec

METADATA, LATENTS, EPISODE_IDS = "metadata.json", "video.bin", "segment_ids.bin"
TEMPLATES = (
    "{domain}_vae_max1000000_{split}",
    "{domain}_noquant_temporalvae_shard0_of_1_{split}",
    "{domain}_{split}",
    "{domain}/{split}",
    "{domain}",
)
_OR_NONE = ", or set model.action_network to none"


def domain_name(text: str) -> str:
    """As it appears in metrics and in the names of tensors."""
    return re.sub(r"[^\w\-]+", "_", unicodedata.normalize("NFC", text).replace("_noquant", "").strip())


class Wanted(NamedTuple):
    """What is asked of a folder."""

    purpose: Purpose
    split: str | None
    camera: str | None
    options: Data
    needs_actions: bool
    listing: Listing  # in which what is not taken is noted

    @property
    def is_held_out(self) -> bool:
        return self.purpose in ("validation", "evaluation")

    def sides(self, folder: str, splits: Mapping[str, Named | None]) -> dict[str, bool]:
        """Of the episodes, given by name with their splits, those to take and whether each is held out."""
        try:
            chosen = choose(Counter(splits.values()), self.purpose, self.split)
        except DataError as error:
            raise DataError(f"'{folder}': {error}") from None
        taken = {name: chosen[split] for name, split in splits.items() if split in chosen}
        self.listing.left_out.update(lying_in(split) for split in splits.values() if split not in chosen)
        if self.purpose == "train and validation" and None in taken.values():
            held = held_out(taken, self.options.validation_share, self.options.max_validation_files)
            return {name: name in held for name in taken}
        return {name: self.is_held_out or bool(is_held) for name, is_held in taken.items()}


def list_source(files: Files, source: Source, purpose: Purpose, spec: Spec) -> Listing:
    wanted = Wanted(purpose, source.split, source.camera, spec.data, spec.model.takes_actions, listing := Listing())
    listing.entries.extend(_entries(files, source, wanted))
    return listing


def _entries(files: Files, source: Source, wanted: Wanted) -> Iterator[Entry]:
    if File(source.uri).suffix not in (".yaml", ".yml"):
        by_default = re.escape(name_sources(source.uri)[0]["name"]) + r"(_\d+)?"
        given = None if re.fullmatch(by_default, str(source.name)) else source.name
        yield from _list_folder(files, source.uri, given, wanted)
        return
    for domain in _mixture_domains(files, source.uri):
        for folder, own in _domain_folders(files, source.uri, domain, wanted):
            yield from _list_folder(files, folder, domain, wanted._replace(purpose=own))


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


def _domain_folders(files: Files, mixture: str, domain: str, wanted: Wanted) -> list[tuple[str, Purpose]]:
    options = wanted.options
    root = options.mixture_root or parent(mixture)
    templates = [options.folder_template] if options.folder_template else TEMPLATES

    def place(template: str, split: str) -> str:
        return absolute(template.format(domain=domain, split=split), root)

    def exists(folder: str) -> bool:
        return next(open_store(files.allow(folder)).list(), None) is not None

    side = "val" if wanted.is_held_out else "train"
    template = next((one for one in templates if exists(place(one, "train")) or exists(place(one, "val"))), None)
    if template is None or not exists(place(template, side)):
        tried = ", ".join(one.format(domain=domain, split=side) for one in ([template] if template else templates))
        raise DataError(
            f"{mixture}: the domain '{domain}' has no folder in '{root}' (looked for {tried}); "
            "see data.mixture_root and data.folder_template"
        )
    if wanted.purpose == "train and validation" and "{split}" in template and exists(place(template, "val")):
        return [(place(template, "train"), "train"), (place(template, "val"), "validation")]
    return [(place(template, side), wanted.purpose)]


def _list_folder(files: Files, folder: str, domain: str | None, wanted: Wanted) -> Iterator[Entry]:
    found = dict(files.below(folder))
    if not found:
        raise DataError(f"'{folder}' is not a folder, or is empty; give a folder or a mixture file (.yaml)")
    metadata = read_document(files.read(found[METADATA]), found[METADATA].uri) if METADATA in found else {}
    name, hz = base_name(folder), metadata.get("hz")
    if hz is not None and (not isinstance(hz, int | float) or not 0 < hz < 1e6):
        raise DataError(f"'{folder}': hz in {METADATA} should be a positive number, not {hz!r:.60}")
    domain = domain_name(domain or str(metadata.get("name") or name))
    fields = {"folder": folder, "domain": domain, "hz": hz, "held_out": wanted.is_held_out}
    # Its train and val folders may number their episodes alike, so the names tell them apart.
    whole = Entry(f"{domain}/{name}" if name != domain else domain, found, fields)
    if lerobot.INFO in found:
        return _lerobot_episodes(files, whole, wanted)
    if inner := next((key for key in found if key.endswith(f"/{lerobot.INFO}")), None):
        inner = inner.removesuffix(f"/{lerobot.INFO}")
        raise DataError(f"'{folder}' has a LeRobot data set in {inner}; name that, or list several in a mixture file")
    if wanted.camera:
        raise DataError(f"'{folder}' has no {lerobot.INFO}, and only a LeRobot data set has a camera to choose")
    if LATENTS in found or EPISODE_IDS in found or "num_images" in metadata:
        return iter([_hma_folder(whole, wanted)])
    return _videos(whole, wanted)


def _hma_folder(whole: Entry, wanted: Wanted) -> Entry:
    folder, found, options = whole.fields["folder"], whole.files, wanted.options
    if missing := [key for key in (LATENTS, EPISODE_IDS, METADATA) if key not in found]:
        raise DataError(f"'{folder}' has no {missing[0]}")
    if wanted.split:
        raise DataError(f"'{folder}' is an HMA folder, which has no splits; name the split's own folder")
    own = {key: found[key] for key in (LATENTS, EPISODE_IDS, METADATA)}
    own |= {key: found[key] for key in sorted(found) if parent(key) == "actions"}
    if len(own) == 3 and wanted.needs_actions:
        raise DataError(f"'{folder}': it has no actions; expected actions/actions.bin{_OR_NONE}")
    is_split = wanted.purpose == "train and validation"
    split = [options.validation_share, options.max_validation_files] if is_split else None
    return Entry(whole.id, own, whole.fields | {"split": split})


def _videos(whole: Entry, wanted: Wanted) -> Iterator[Entry]:
    folder, found = whole.fields["folder"], whole.files
    videos = [key for key, file in found.items() if file.suffix in VIDEO_SUFFIXES]
    if not videos:
        raise DataError(
            f"'{folder}' holds neither HMA's {LATENTS} nor videos ({', '.join(VIDEO_SUFFIXES)}) nor LeRobot's "
            f"{lerobot.INFO}; for a folder of several domains, list them in a mixture file"
        )
    tables = {posixpath.splitext(key)[0] + file.suffix: file for key, file in found.items()}
    neighbours = Counter(map(parent, videos))
    for key, is_held in wanted.sides(
        folder, {key: split_of_folder(parent(key), wanted.split) for key in videos}
    ).items():
        stems = [posixpath.splitext(key)[0]]
        if neighbours[parent(key)] == 1:
            stems.append(posixpath.join(parent(key), "actions"))
        names = [stem + suffix for stem in stems for suffix in ACTION_SUFFIXES]
        actions = next((tables[name] for name in names if name in tables), None)
        if actions is None and wanted.needs_actions:
            advice = f"put them beside it in {names[0]} or {names[1]}{_OR_NONE}"
            raise DataError(f"'{folder}': {key} has no actions; {advice}")
        own = {"video": found[key]} | ({"actions": actions} if actions else {})
        yield Entry(f"{whole.id}/{key}", own, whole.fields | {"held_out": is_held})


def _lerobot_episodes(files: Files, whole: Entry, wanted: Wanted) -> Iterator[Entry]:
    folder = whole.fields["folder"]
    data = lerobot.DataSet(files, folder, whole.files, wanted.camera)
    if not data.action_keys and wanted.needs_actions:
        raise DataError(f"'{folder}': {lerobot.INFO} has no feature named action; add one{_OR_NONE}")
    if len(data.cameras) > 1 and not wanted.camera:
        others = ", ".join(data.cameras[1:])
        wanted.listing.remarks.append(f"'{folder}' is seen through {data.camera}; its `camera` may be {others}")
    shared = {"hz": data.info.fps, "camera": data.camera, "action_keys": data.action_keys, "columns": data.action_names}
    episodes = {f"episode_{one.number:06d}": one for one in data.episodes()}
    for name, is_held in wanted.sides(folder, {name: one.split for name, one in episodes.items()}).items():
        episode = episodes[name]
        own = {"held_out": is_held, "episode": episode.number, "length": episode.length, "span": episode.span}
        yield Entry(f"{whole.id}/{data.camera}/{name}", episode.files, whole.fields | shared | own)
