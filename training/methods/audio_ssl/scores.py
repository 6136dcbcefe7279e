"""Scores that tell a good encoder from a collapsed one, which its loss does not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...data.corpus import Example, Split
from ...evaluation.scores import Gallery, Report
from ...media.audio import write_audio
from ...seeds import generator, seed_of
from .data import Tracks
from .inference import Encoder
from .probes import FOLDS, Labelled, probe
from .spec import Spec, probe_scores

CLIPS_PER_TRACK = 32
SEARCHED_TRACKS = 32  # for the samples of a run that is still training


class Clip(NamedTuple):
    track: Example
    file: str
    start: int
    length: int

    @property
    def id(self) -> str:
        segment = self.track.facts.get("start")
        return f"{self.file}@{self.start}" if segment is None else f"{self.file}@{segment:g}s+{self.start}"


def clips_of(track: Example, file: str, samples: int, clip_samples: int, most: int = CLIPS_PER_TRACK) -> list[Clip]:
    """Evenly spread and never overlapping. A track too short for two is cut in half."""
    length = max(1, min(clip_samples, samples // 2))
    count = max(2, min(most, samples // length))
    return [Clip(track, file, n * (samples // count) + (samples // count - length) // 2, length) for n in range(count)]


def directions(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(0)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12)


def average_precisions(vectors: np.ndarray, tracks: np.ndarray) -> Iterator[float]:
    """For each clip, how well cosine similarity ranks the other clips of its track above all the rest."""
    unit = directions(vectors)
    shuffled = generator("ties").permutation(len(unit))  # a collapsed encoder must score chance, not the list's order
    gallery = unit[shuffled]
    for query, direction in enumerate(unit):
        ranking = shuffled[np.argsort(-(gallery @ direction).round(9), kind="stable")]
        ranks = 1 + np.flatnonzero(tracks[ranking[ranking != query]] == tracks[query])
        yield float(np.mean(np.arange(1, len(ranks) + 1) / ranks)) if np.isfinite(direction).all() else np.nan


def probe_hits(vectors: np.ndarray, labels: Sequence[str], files: Sequence[str]) -> np.ndarray:
    """Whether a ridge classifier, fitted on the other folds' files, gets each clip right."""
    classes, truth = np.unique(labels, return_inverse=True)
    by_label = sorted(
        dict(zip(files, labels, strict=True)).items(), key=lambda pair: (pair[1], seed_of("fold", pair[0]))
    )
    fold_of = {file: n % FOLDS for n, (file, _) in enumerate(by_label)}  # so each fold gets its share of each class
    folds = np.array([fold_of[file] for file in files])
    hits = np.zeros(len(vectors))
    for fold in np.unique(folds):
        fitted = folds != fold
        x = (vectors - vectors[fitted].mean(0)) / vectors[fitted].std(0).clip(min=1e-6)
        targets = np.eye(len(classes))[truth[fitted]]
        gram = x[fitted].T @ x[fitted] + 0.01 * fitted.sum() * np.eye(x.shape[1])
        guesses = x[~fitted] @ np.linalg.solve(gram, x[fitted].T @ targets) + targets.mean(0)
        hits[~fitted] = guesses.argmax(1) == truth[~fitted]
    return hits


def effective_rank(vectors: np.ndarray) -> float:
    """The exponential of the entropy of the singular values (RankMe, Garrido et al. 2023)."""
    if not np.isfinite(vectors).all():
        return np.nan
    # An interval takes this 51 times, and the smaller Gram matrix is far cheaper than the clips' own decomposition.
    gram = vectors.T @ vectors if len(vectors) > vectors.shape[1] else vectors @ vectors.T
    squares = np.linalg.eigvalsh(gram)
    singular = np.sqrt(squares[squares > 1e-14 * squares[-1]])  # the rest is rounding
    shares = singular / singular.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def _tracks_by_file(splits: Sequence[Split]) -> dict[str, list[Example]]:
    """A recording that comes in segments is heard in some of those, evenly spread."""
    found: dict[str, dict[float | None, Example]] = defaultdict(dict)
    for split in splits:
        for example in split.examples:
            found[f"{split.name}/{example.group}"][example.facts.get("start")] = example
    return {file: list(own.values())[:: -(-2 * len(own) // CLIPS_PER_TRACK)] for file, own in found.items()}


def _embed(
    spec: Spec, encoder: Encoder, tracks: Tracks, files: Mapping[str, list[Example]], gallery: Gallery
) -> tuple[list[Clip], np.ndarray]:  # -> [clips, width]
    size, length = spec.train.micro_batch_size, spec.model.clip_samples

    def embed(clips: list[Clip]) -> np.ndarray:
        waveforms = np.stack([tracks.read(clip.track, clip.start, clip.length) for clip in clips])
        gallery.pulse()
        return np.concatenate(
            [encoder.features(waveforms[n : n + size]).mean((1, 2)) for n in range(0, len(clips), size)]
        )

    by_track = [
        clips_of(track, file, tracks.samples(track), length, CLIPS_PER_TRACK // len(segments))
        for file, segments in files.items()
        for track in segments
    ]
    parts = gallery.map(embed, by_track) if isinstance(gallery, Report) else list(map(embed, by_track))
    return [clip for clips in by_track for clip in clips], np.concatenate(parts).astype(np.float64)


def evaluate(spec: Spec, encoder: Encoder, tracks: Tracks, splits: Sequence[Split], report: Report) -> None:
    clips, vectors = _embed(spec, encoder, tracks, _tracks_by_file(splits), report)
    names, numbers = np.unique([clip.file for clip in clips], return_inverse=True)

    if len(names) > 1:
        for clip, precision in zip(clips, average_precisions(vectors, numbers), strict=True):
            report.add("retrieval", precision, example=clip.id, file=clip.file)
    else:
        print("retrieval needs at least two tracks to tell apart, and there is one", flush=True)
        report.add_statistic("retrieval", np.nan, n=0)
    labelled = [n for n, clip in enumerate(clips) if clip.track.facts["label"] is not None]
    labels = [clips[n].track.facts["label"] for n in labelled]
    if len(set(labels)) > 1 and np.isfinite(vectors).all():
        for n, hit in zip(
            labelled, probe_hits(vectors[labelled], labels, [clips[n].file for n in labelled]), strict=True
        ):
            report.add("probe_accuracy", hit, example=clips[n].id, file=clips[n].file)
    ids, files = [clip.id for clip in clips], [clip.file for clip in clips]
    report.add_set_statistic("effective_rank", lambda kept: effective_rank(vectors[kept]), examples=ids, files=files)
    report.add_set_statistic("feature_spread", lambda kept: vectors[kept].std(0).mean(), examples=ids, files=files)
    _write_neighbours(tracks, clips, vectors, report, range(spec.samples.count))
    for clip, vector in zip(clips, vectors, strict=True) if report.wants_outputs else ():
        example = {"path": clip.track.entry.files["audio"].uri, "label": clip.track.facts["label"]}
        example |= {"audio": tracks.read(clip.track, clip.start, clip.length), "sample_rate": tracks.rate}
        report.add_output(example, {"embedding": vector}, name=clip.id, file=clip.file)


def run_probes(
    spec: Spec, encoder: Encoder, tracks: Tracks, fitted: Sequence[Example], splits: Sequence[Split], report: Report
) -> None:
    """An example's vector is the one that `dalsegno embed` gives it."""

    def embed(track: Example) -> np.ndarray:
        report.pulse()
        with tracks.open(track) as audio:
            return encoder.embed_opened(audio).clip.astype(np.float64)

    def labelled(column: str, side: list[tuple[str, Example]], vectors: Sequence[np.ndarray]) -> Labelled:
        rows = [
            (source, one, x) for (source, one), x in zip(side, vectors, strict=True) if column in one.facts["labels"]
        ]
        return Labelled(
            [f"{source}/{one.id}" for source, one, _ in rows],
            [f"{source}/{one.group}" for source, one, _ in rows],
            np.array([vector for *_, vector in rows]),
            [one.facts["labels"][column] for _, one, _ in rows],
        )

    scored = [(split.name, one) for split in splits for one in split.examples if one.facts["labels"]]
    sides = [("", one) for one in fitted if scored], scored  # the folds must not follow from where a source lies
    embedded = [report.map(embed, [one for _, one in side]) for side in sides]
    for column, kind in sorted(spec.data.probes.items()):
        known, unseen = map(partial(labelled, column), sides, embedded)
        counts = f"{len(known.ids):,} examples to be fitted on and {len(unseen.ids):,} to be scored on"
        is_possible = len(known.ids) > 1 and bool(unseen.ids)
        print(f"the probe for {column} has {counts}{'' if is_possible else ', so it is left out'}", flush=True)
        if is_possible:
            probe(list(probe_scores(column, kind)), kind, known, unseen, report)


def render(
    spec: Spec, encoder: Encoder, tracks: Tracks, splits: Sequence[Split], gallery: Gallery, numbers: range
) -> None:
    files = dict(sorted(_tracks_by_file(splits).items())[: max(SEARCHED_TRACKS, spec.samples.count)])
    _write_neighbours(tracks, *_embed(spec, encoder, tracks, files, gallery), gallery, numbers)


def _write_neighbours(tracks: Tracks, clips: list[Clip], vectors: np.ndarray, gallery: Gallery, numbers: range) -> None:
    names, owners = np.unique([clip.file for clip in clips], return_inverse=True)
    unit = directions(vectors)
    for number in (number for number in numbers if number < len(names) > 1):
        own_clips = np.flatnonzero(owners == number)
        query = own_clips[len(own_clips) // 2]
        nearest = np.argmax(np.where(owners == number, -np.inf, unit @ unit[query]))
        _write_pair(tracks, clips[query], clips[nearest], f"neighbours-{number + 1}.wav", gallery)


def _write_pair(tracks: Tracks, query: Clip, nearest: Clip, name: str, gallery: Gallery) -> None:
    """A clip, a pause, and the clip of another track that the encoder finds most like it."""
    first, second = (tracks.read(clip.track, clip.start, clip.length) for clip in (query, nearest))
    times = ((clip.file, clip.track.facts.get("start", 0) + clip.start / tracks.rate) for clip in (query, nearest))
    caption = ", then ".join(f"{file} at {seconds:.1f} s" for file, seconds in times)
    write_audio(gallery.sample(name, caption), np.concatenate([first, np.zeros(tracks.rate // 4), second]), tracks.rate)
