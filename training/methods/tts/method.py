"""tts, as the engine sees it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from torch import Tensor, nn

from dalsegno.spec.sections import Source
from dalsegno.storage.model_folders import Progress

from ...codecs.opening import PREPARED_BY, Choice
from ...codecs.projection import PROJECTION, Projection
from ...data.corpus import Corpus, Example, Split
from ...data.entries import Entry, Prepared, Skipped
from ...data.sounds import READ_BY, prepare_samples
from ...data.splits import purpose_of
from ...engine.method import Group, Method, Size, Weights
from ...evaluation.scores import Gallery, Report
from ...parallel.compiling import one_and_several
from . import data, objective, release
from .codecs import LearnedCodec, MelCodec, ReleasedCodec, SpeechCodec
from .inference import Synthesizer
from .manifests import columns_of, list_clips
from .model import PARTS, Network, Statistics, initialize, part_of
from .release_config import CONFIG, LLM_CONFIG
from .spec import Spec, SpeechSource
from .tokens import Vocabulary

STATISTICS = "latent_statistics.json"
CODEC_FIELDS = {
    "kind": "model.codec",
    "name": "model.codec_name",
    "sample_rate": "model.sample_rate",
    "hop": "model.hop",
    "channels": "model.codec_channels",
}


class Tts(Method[Spec, Network, data.Batch]):
    Spec = Spec
    is_built_empty = True
    prepared_by = (
        "campplus.py",
        "codecs.py",
        "data.py",
        "manifests.py",
        "spec.py",
        "tokens.py",
        "vae.py",
        "waveforms.py",
        *READ_BY,
        "media/audio*.py",
        *PREPARED_BY,
    )
    counters = ("text_tokens", "audio_tokens", "clips")
    scaled_by = (STATISTICS, PROJECTION)

    @cached_property
    def _release(self) -> release.KeptRelease | None:
        """None for a model on any other codec."""
        return release.KeptRelease(self.assets) if self.spec.model.codec == "audio_vae" else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_folder(self._release.tokenizer) if self._release else Vocabulary.of_bytes()

    @cached_property
    def _choice(self) -> Choice | None:
        model = self.spec.model
        if not model.has_learned_codec:
            return None
        sizes = model.sample_rate, model.hop, model.codec_channels or model.latent_dim
        return Choice(model.codec, model.codec_name, None, *sizes, self.spec.code, CODEC_FIELDS)

    @cached_property
    def codec(self) -> SpeechCodec:
        model = self.spec.model
        if self._release:
            return ReleasedCodec(model, self._release.read(CONFIG), self._release.folder, self.device)
        if self._choice:
            return LearnedCodec(self._choice, self.assets / PROJECTION if model.is_projected else None, self.device)
        return MelCodec(model.sample_rate, model.hop, model.latent_dim)

    def adopt_release(self, folder: Path) -> None:
        self._keep(release.read_statistics(folder, self.spec.model.latent_dim))
        release.KeptRelease(self.assets).copy_from(folder)

    def entries(self, source: Source) -> Iterable[Entry]:
        readable, purpose = cast(SpeechSource, self.readable(source)), purpose_of(self.spec, source)
        return list_clips(self.files, readable, purpose, self.spec.train.micro_batch_seconds)

    def preparation_settings(self) -> Any:
        sizes = self.spec.model.model_dump(include={"codec", "sample_rate", "hop", "latent_dim", "patch_size"})
        if self._choice:  # whose latents are cached as wide as they come
            return [sizes | {"latent_dim": self._choice.channels}, self._choice.identity(self.files)]
        return [sizes, self._release and self._release.fingerprint()]

    def prepare(self, entry: Entry) -> Iterable[Prepared | Skipped]:
        prepare = partial(data.prepare_clip, self.spec, self.vocabulary, self.codec)
        return prepare_samples(self.files, entry, columns_of(entry.fields), prepare)

    def admit(self, example: Example, source: Source) -> Example:
        return data.admit_clip(self.spec, self.vocabulary, example, cast(SpeechSource, source).layout)

    def fit(self, corpus: Corpus) -> None:
        if (self.assets / STATISTICS).exists():  # weights from `init_from` keep the latents that they know
            return
        if self.spec.model.is_projected:
            wide = data.latents_to_fit(self.prepared, corpus.train)
            Projection.fitted(wide, self.spec.model.latent_dim, "model.latent_dim").write(self.assets / PROJECTION)
        self._keep(data.latent_statistics(self.prepared, self.codec, corpus.train))

    def _keep(self, statistics: Statistics) -> None:
        (self.assets / STATISTICS).write_text(json.dumps(statistics._asdict()))

    def datasets(self, splits: Sequence[Split], training: bool) -> list[data.Clips]:
        return [self._clips(split, self.source(split).weight) for split in splits]

    def _clips(self, split: Split, weight: float | None) -> data.Clips:
        return data.Clips(self.spec, self.prepared, self.vocabulary, self.codec, split, weight)

    def build(self) -> Network:
        statistics = Statistics(**json.loads((self.assets / STATISTICS).read_text()))
        llm_config = self._release.read(LLM_CONFIG) if self._release else {}
        network = Network(self.spec.model, llm_config, len(self.vocabulary), self.codec.speaker_dim, statistics)
        for part in self.spec.train.freeze:
            for name in PARTS[part]:
                network.get_submodule(name).requires_grad_(False)
        return network

    def blocks(self, model: Network) -> Sequence[nn.Module]:
        return [*model.patch_encoder.encoder.layers, *model.llm.model.layers, *model.velocity_field_predictor.blocks]

    def initialize(self, name: str, module: nn.Module) -> None:
        initialize(name, module)

    def release_weights(self, folder: Path) -> Weights:
        return release.trained_weights(folder)

    def parameter_group(self, name: str, parameter: Tensor, owner: nn.Module) -> Group:
        return (
            super()
            .parameter_group(name, parameter, owner)
            ._replace(lr=getattr(self.spec.optimizer.lr_scale, part_of(name)))
        )

    @property
    def terms(self) -> Mapping[str, float]:
        return {"flow_loss": self.spec.objective.flow_weight, "stop_loss": self.spec.objective.stop_weight}

    def counts(self, batch: data.Batch) -> Mapping[str, float]:
        patches, clips = int(batch.patches.sum()), len(batch.patches)
        counters = {"text_tokens": int(batch.lengths.sum()) - patches, "audio_tokens": patches, "clips": clips}
        return {"flow_loss": patches, "stop_loss": clips, **counters}

    def size(self, batch: data.Batch) -> Size:
        return Size(len(batch.patches), batch.before_audio.numel())

    def variants(self, batch: data.Batch) -> Sequence[data.Batch]:
        return one_and_several(batch)

    def sums(self, model: Network, batch: data.Batch) -> Mapping[str, Tensor]:
        velocity, target, stop_logits = objective.predict(model, batch)
        return {
            "flow_loss": objective.flow_losses(velocity, target, batch.patches).sum(),
            "stop_loss": objective.stop_losses(stop_logits, batch.patches).sum(),
        }

    def evaluate(self, model: Network, corpus: Corpus, report: Report) -> None:
        from .scores import Scorer  # training has no use for the recogniser's libraries

        Scorer(self.spec, self.inference(model), self.files, report).evaluate(self._held_out(corpus))

    def render(self, model: Network, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        from .scores import render

        render(self.spec, self.inference(model), self.files, self._held_out(corpus), gallery, numbers)

    def _held_out(self, corpus: Corpus) -> list[data.Clips]:
        return [self._clips(split, None) for split in corpus.validation]

    def export_release(self, weights: Weights, progress: Progress, folder: Path) -> bool:
        if self._release:
            self._release.export(self.spec.model, weights, folder)
        return self._release is not None

    def inference(self, model: Network) -> Synthesizer:
        return Synthesizer(model, self.vocabulary, self.codec.loaded())


METHOD = Tts
