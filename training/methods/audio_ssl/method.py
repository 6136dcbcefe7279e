"""audio_ssl, as the engine sees it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source
from dalsegno.storage.model_folders import Progress
from dalsegno.storage.store import open_store

from ...checkpoints.tensors import TensorFiles
from ...data.corpus import Corpus, Example, Split
from ...data.entries import Entry, Prepared, Skipped
from ...data.listing import Listing
from ...data.sounds import READ_BY
from ...data.splits import purpose_of
from ...engine.method import Group, Method, Size, Weights
from ...evaluation.fingerprints import fingerprint_of
from ...evaluation.scores import Gallery, Report
from . import data, objective, scores
from .inference import Encoder
from .model import PUBLISHED_STATISTICS, Block, MelStatistics, Network, initialize
from .probe_data import fitted_examples
from .release import write_release
from .spec import Spec, release_weights

STATISTICS = "mel_statistics.json"


class AudioSsl(Method[Spec, Network, data.Clips]):
    Spec = Spec
    is_built_empty = True
    prepared_by = ("data.py", "labels.py", *READ_BY, "media/audio*.py")

    @cached_property
    def tracks(self) -> data.Tracks:
        return data.Tracks(self.files, self.prepared, self.spec.model.sample_rate)

    def adopt_release(self, folder: Path) -> None:
        self._keep(PUBLISHED_STATISTICS)

    def entries(self, source: Source) -> Listing:
        return data.list_tracks(self.files, self.readable(source), purpose_of(self.spec, source), self.spec.data)

    def preparation_settings(self) -> Any:
        options = self.spec.data
        return [options.label_column, options.probes] if options.probes else options.label_column

    def prepare(self, entry: Entry) -> Iterable[Prepared | Skipped]:
        return data.prepare_tracks(self.files, entry, self.spec.data)

    def fit(self, corpus: Corpus) -> None:
        if not (self.assets / STATISTICS).exists():  # weights from `init_from` keep those that they know
            self._keep(data.mel_statistics(self.spec, self.datasets(corpus.train, training=True)))
        self._check_probes(corpus)

    def _check_probes(self, corpus: Corpus) -> None:
        """A misspelt column is better known now than after the last step."""
        options = self.spec.data
        found = (name for one in corpus.examples() for name in one.facts.get("labels", ()))
        if lacking := options.probes and options.probes.keys() - set(found):
            for source in self.spec.evaluation.data or ():
                lacking -= data.listed_columns(self.entries(source), options)
        if lacking:
            raise DataError(f"data.probes.{min(lacking)}: no example of the data or of evaluation.data has this column")

    def _keep(self, statistics: MelStatistics) -> None:
        (self.assets / STATISTICS).write_text(json.dumps(statistics._asdict()))

    def _statistics(self) -> MelStatistics:
        return MelStatistics(**json.loads((self.assets / STATISTICS).read_text()))

    def datasets(self, splits: Sequence[Split], training: bool) -> list[data.Crops]:
        return [data.Crops(self.spec, self.tracks, split, self.source(split).weight) for split in splits]

    def build(self) -> Network:
        return Network(self.spec.model, self._statistics())

    def blocks(self, model: Network) -> Sequence[nn.Module]:
        return [module for module in model.modules() if isinstance(module, Block)]

    def initialize(self, name: str, module: nn.Module) -> None:
        initialize(module, self.spec.model)

    def release_weights(self, folder: Path) -> Weights:
        return TensorFiles([folder / release_weights(open_store(str(folder)))])

    def begin(self, weights: Weights, loaded: frozenset[str]) -> None:
        if not loaded:
            torch._foreach_copy_(*objective.teacher_and_student(weights))

    def parameter_group(self, name: str, parameter: Tensor, owner: nn.Module) -> Group:
        return Group(weight_decay=float(parameter.ndim > 1 and name != "predictor.mask_token"))

    def is_moved(self, name: str) -> bool:
        return name.startswith("teacher.")

    def is_averaged(self, name: str, parameter: Tensor) -> bool:
        return True  # the teacher too, since it is the encoder

    @property
    def terms(self) -> Mapping[str, float]:
        return {"loss": 1.0, "target_spread": 0.0}

    def counts(self, batch: data.Clips) -> Mapping[str, float]:
        return {"loss": batch.masked.numel(), "target_spread": len(batch.masked)}

    def size(self, batch: data.Clips) -> Size:
        return Size(len(batch.masked), batch.masked.numel() + batch.visible.numel())

    def sums(self, model: Network, batch: data.Clips) -> Mapping[str, Tensor]:
        prediction, target = model(model.mel(batch.waveform), batch.visible, batch.masked)
        return {
            "loss": objective.summed_loss(prediction, target, self.spec.objective.normalize_targets),
            "target_spread": objective.summed_spread(target),
        }

    def after_update(self, weights: Weights, progress: float) -> Mapping[str, float]:
        options = self.spec.objective
        momentum = options.momentum + (options.final_momentum - options.momentum) * progress
        objective.move_teacher(weights, momentum)
        return {"momentum": momentum}

    def evaluate(self, model: Network, corpus: Corpus, report: Report) -> None:
        scores.evaluate(self.spec, self.inference(model), self.tracks, corpus.validation, report)
        if self.spec.data.probes:
            fitted = self._probe_examples(corpus)
            scores.run_probes(self.spec, self.inference(model), self.tracks, fitted, corpus.validation, report)

    def evaluation_inputs(self, corpus: Corpus) -> Any:
        return fingerprint_of([Split("", self._probe_examples(corpus))]) if self.spec.data.probes else None

    def _probe_examples(self, corpus: Corpus) -> list[Example]:
        return fitted_examples(self.spec, corpus.validation, self.entries, self.prepared)

    def comparison_key(self) -> Any:
        return [self.spec.data.label_column]  # whatever probes it has, since each has scores of its own

    def render(self, model: Network, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        scores.render(self.spec, self.inference(model), self.tracks, corpus.validation, gallery, numbers)

    def export_release(self, weights: Weights, progress: Progress, folder: Path) -> bool:
        write_release(self.spec, weights, self._statistics(), progress.step, progress.loss, folder)
        return True

    def inference(self, model: Network) -> Encoder:
        return Encoder(model, self.spec.model, self.device)


METHOD = AudioSsl
