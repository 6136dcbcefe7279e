"""audio_diffusion: presets, checks and scores."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from dalsegno.documents import merge
from dalsegno.errors import Problem
from dalsegno.spec.codecs import MIMI, MIMI_CHANNELS, MIMI_HOP, MIMI_RATE, is_own_codec
from dalsegno.spec.memory import Blocks, Workload, attention, feed_forward
from dalsegno.spec.run import RunSpec, Score

from .options import BYTE_VOCABULARY, Generation, Loss, Model, Objective, PreferenceData, Previews

DEFAULT_BETA = {"ipo": 1.0, "dpo": 2500.0, "kto": 1000.0}
TUNING_LEVELS = 12
# Options that only some losses read.
_READ_BY = {
    "label_smoothing": ("dpo",),
    "chosen_weight": ("kto",),
    "rejected_weight": ("kto",),
    **dict.fromkeys(("beta", "anchor", "reference_free", "swap_labels"), ("dpo", "ipo", "kto")),
}

_OPTIMIZER = {"betas": [0.9, 0.999], "weight_decay": 1e-3, "clip_norm": 0.5}
_FOR_CPU = {"form": "cross_attention", "head_size": 32, "mlp_ratio": 2.0}
_MIMI = {"kind": "mimi", "name": MIMI, "sample_rate": MIMI_RATE, "hop": MIMI_HOP, "channels": MIMI_CHANNELS}


def _full_size(width: int, depth: int) -> dict[str, Any]:
    return {
        "model": {
            "width": width,
            "depth": depth,
            "context_frames": 750,
            "codec": {"kind": "oobleck", "sample_rate": 48_000, "hop": 1920, "channels": 128, "scale": 2.5},
            "text": {"length": 1536, "vocabulary": 60_001},
            "semantic": {"length": 750},
        },
        "optimizer": {**_OPTIMIZER, "lr": 5e-5, "warmup_steps": 1000},
        "emas": [
            {"name": "fast", "decay": 0.9999, "every_steps": 10},
            {"name": "slow", "decay": 0.99998, "every_steps": 10},
        ],
        "train": {
            "steps": 100_000,
            "micro_batches": 32,
            "micro_batch_size": 2,
            "log_every": 10,
            "validate_every": 1000,
            "parallel": "fsdp",
        },
        "checkpoint": {"keep_every_steps": 10_000},
    }


class Spec(RunSpec):
    summary = "A latent audio diffusion transformer, trained by denoising and tuned on preferences (DPO, IPO, KTO)."
    source_fields = frozenset({"split", "audio_root"})
    generation = Generation
    # The model keeps its own tokenizer and centroids, and the two encoders may have moved.
    adjustable = frozenset(
        {"freeze_pads", "codec.name", "codec.subfolder", "text.tokenizer", "semantic.encoder", "semantic.centroids"}
    )
    unforkable = frozenset({"objective.loss", "objective.reference_free"})
    scores: ClassVar[dict[str, Score]] = {
        "denoising_error": Score("Mean squared error on the chosen audio, with fixed noise at five times.", "lowest"),
        "preference_accuracy": Score(
            "Share of pairs whose chosen side has the higher reward; ties count ½.", "highest"
        ),
        "reward_margin": Score("The chosen side's reward less the rejected side's.", "highest"),
        "reference_error": Score("The frozen reference's denoising error, to hold the tuned model's against.", None),
        "mel_distance": Score("Mean absolute log-mel difference between a sample and the true clip.", "lowest"),
        "stft_distance": Score("Multi-resolution STFT distance between a sample and the true clip.", "lowest"),
    }
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "data": {"validation_share": 0.25},
            "model": {
                **_FOR_CPU,
                "width": 64,
                "depth": 2,
                "frames": 24,
                "context_frames": 8,
                "codec": {"hop": 512, "channels": 32},
                "text": {"length": 32},
            },
            "optimizer": {**_OPTIMIZER, "lr": 4e-3, "warmup_steps": 20, "floor": 0.02},
            "train": {"steps": 500, "validation_batches": 4},
            "checkpoint": {"every_steps": 100},
        },
        "small": {
            "model": {
                **_FOR_CPU,
                "width": 128,
                "depth": 3,
                "frames": 48,
                "context_frames": 16,
                "codec": {"hop": 512},
                "text": {"length": 96},
            },
            "optimizer": {**_OPTIMIZER, "lr": 2e-3, "warmup_steps": 50, "floor": 0.02},
            "train": {"steps": 2000, "log_every": 5, "validate_every": 250, "validation_batches": 16},
            "checkpoint": {"every_steps": 500},
        },
        "mimi_tiny": {
            "data": {"validation_share": 0.25},
            "model": {
                **_FOR_CPU,
                "width": 64,
                "depth": 2,
                "frames": 16,
                "context_frames": 8,
                "codec": {**_MIMI, "components": 32},
                "text": {"length": 32},
            },
            "optimizer": {**_OPTIMIZER, "lr": 3e-3, "warmup_steps": 20, "floor": 0.02},
            "train": {"steps": 500, "validation_batches": 4},
            "checkpoint": {"every_steps": 100},
        },
        "mimi_small": {
            "model": {
                **_FOR_CPU,
                "width": 192,
                "depth": 3,
                "frames": 32,
                "context_frames": 16,
                "codec": {**_MIMI, "components": 32},
                "text": {"length": 96},
            },
            "optimizer": {**_OPTIMIZER, "lr": 2e-3, "warmup_steps": 50, "floor": 0.02},
            "train": {"steps": 2000, "log_every": 5, "validate_every": 250, "validation_batches": 16},
            "checkpoint": {"every_steps": 500},
        },
        "base": _full_size(1536, 24),
        "large": _full_size(2048, 32),
    }

    data: PreferenceData
    model: Model
    objective: Objective
    samples: Previews = Field(default_factory=Previews)

    @property
    def loss(self) -> Loss:
        return self.objective.loss or ("ipo" if self.init_from else "denoise")

    @property
    def is_tuning(self) -> bool:
        return self.loss != "denoise"

    @property
    def has_reference(self) -> bool:
        return self.is_tuning and not self.objective.reference_free

    @property
    def primary_score(self) -> str:
        return "preference_accuracy" if self.is_tuning else "denoising_error"

    def derived(self) -> dict[str, Any]:
        objective, levels = self.objective, self.objective.time_levels
        if levels is None:
            levels = TUNING_LEVELS if self.is_tuning and not objective.times else 0
        stated = {"loss": self.loss, "beta": objective.beta or DEFAULT_BETA.get(self.loss), "time_levels": levels}
        return merge(super().derived(), {"objective": stated})

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from _model_problems(self.model)
        objective = self.objective
        if is_own_codec(self.model.codec.kind) and not self.code:
            yield Problem("model.codec.kind", "say which folder holds this class, with `code`")
        if self.is_tuning and self.init_from is None:
            yield Problem("init_from", f"{self.loss} tunes a trained model; name one, or set objective.loss: denoise")
        for field, losses in _READ_BY.items():
            if self.loss not in losses and getattr(objective, field) != Objective.model_fields[field].default:
                yield Problem(f"objective.{field}", f"is for {', '.join(losses)}, and the loss is {self.loss}")
        if objective.augmentation.mean_input and not self.is_tuning:
            yield Problem("objective.augmentation.mean_input", "needs pairs, and the loss is denoise")
        if self.data.denoise_on and self.is_tuning:
            yield Problem("data.denoise_on", f"is for objective.loss: denoise, and the loss is {self.loss}")
        if objective.times and (objective.time_levels or objective.time_draw != "uniform"):
            yield Problem("objective.times", "takes the place of objective.time_draw and time_levels; give one kind")

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        codec, steps = self.model.codec, self.train.steps
        if not codec.can_decode:
            yield Problem("model.codec.name", "without an autoencoder, only memory maps can be read and nothing heard")
        if self.loss in ("dpo", "kto") and (self.objective.beta or math.inf) < 10:
            yield Problem("objective.beta", f"on mean errors, {self.loss} needs a β in the hundreds or thousands")
        if self.samples.guidance != 1 and not self.objective.augmentation.condition_dropout and not self.init_from:
            yield Problem("samples.guidance", "needs objective.augmentation.condition_dropout above 0")
        for index, ema in enumerate(self.emas):
            if steps and ema.warmup and not ema.warmup_steps and (horizon := 1 / (1 - ema.decay)) > steps:
                yield Problem(
                    f"emas.{index}.decay",
                    f"its horizon of {horizon:,.0f} steps exceeds the run's {steps:,}, so only its warm-up moves it "
                    "off the starting model",
                )

    def workload(self) -> Workload:
        model, width, weights = self.model, self.model.width, self.parameter_count()
        layers = [attention(width, qk_norm=True), feed_forward(width, int(model.mlp_ratio * width), gated=True)]
        tokens = 1 + (model.frames + sum(model.heard.values())) // model.patch_frames
        if model.form == "prefix":
            tokens += model.text.length + model.semantic.length
        elif model.text.length:
            layers.append(attention(width * (tokens + model.text.length) // (2 * tokens), qk_norm=True))
        positions = self.train.micro_batch_size * (2 if self.is_tuning else 1) * tokens
        tables = sum(ids.vocabulary for ids in (model.text, model.semantic) if ids.length) * width
        blocks = [Blocks(model.depth, positions, width, layers)]
        return Workload(weights, weights // (1 + self.has_reference), blocks, tables, loose=2 * positions * width)

    def parameter_count(self) -> int:
        model = self.model
        width, channels, text, semantic = model.width, model.channels, model.text, model.semantic
        crosses, patch = model.form == "cross_attention", model.patch_frames
        attending = 4 * width * width + 2 * model.head_size + width
        block = attending * (2 if crosses and text.length else 1) + 3 * width * int(model.mlp_ratio * width) + width

        projections = 1 + (min(1, len(model.heard)) if model.share_context_projection else len(model.heard))
        tables = sum(ids.vocabulary - 1 for ids in (text, semantic) if ids.length) + crosses * text.length
        pads_and_types = (patch + 1) * len(model.heard) + 2 * (bool(text.length) + bool(semantic.length)) + 2
        patched_codes = patch * width if crosses and semantic.length and patch > 1 else 0
        time = (256 + 1) * width + (width + 1) * width
        inputs = (projections * (patch * channels + 1) + tables + pads_and_types + patched_codes) * width + time
        outputs = (width + 1) * (patch + 1) * channels
        return (inputs + model.depth * block + outputs) * (2 if self.has_reference else 1)


def _model_problems(model: Model) -> Iterator[Problem]:
    codec, text, semantic = model.codec, model.text, model.semantic
    if model.width % model.head_size:
        yield Problem("model.width", f"{model.width} is not divisible by model.head_size ({model.head_size})")
    if model.head_size % 2:
        yield Problem("model.head_size", "rotary positions need an even number")
    for field in ("infill_frames", "stem_frames"):
        if getattr(model, field) > model.frames:
            yield Problem(f"model.{field}", f"runs alongside the clip, so cannot exceed model.frames ({model.frames})")
    for field in ("frames", "context_frames", "infill_frames", "stem_frames"):
        if (frames := getattr(model, field)) % model.patch_frames:
            yield Problem(f"model.{field}", f"{frames} is not divisible by model.patch_frames ({model.patch_frames})")
    if codec.kind == "mel":
        if codec.hop > codec.n_fft // 2:
            yield Problem("model.codec.hop", f"Griffin-Lim needs at most half of model.codec.n_fft ({codec.n_fft})")
        if codec.name:
            yield Problem("model.codec.name", "names an autoencoder; say of which kind, in model.codec.kind")
    if is_own_codec(codec.kind) and codec.subfolder:
        yield Problem("model.codec.subfolder", "your own codec gets only model.codec.name; give the whole path there")
    if (codec.components or 0) > codec.channels:
        yield Problem("model.codec.components", f"the codec has only {codec.channels} channels")
    if codec.components and codec.scale:
        yield Problem("model.codec.scale", "model.codec.components brings the latents to unit size; give only one")
    if text.tokenizer is None and text.vocabulary < BYTE_VOCABULARY:
        yield Problem("model.text.vocabulary", f"bytes and padding need {BYTE_VOCABULARY}")
    for field, value, length in (
        ("text.tokenizer", text.tokenizer, text.length),
        ("semantic.encoder", semantic.encoder, semantic.length),
        ("semantic.centroids", semantic.centroids, semantic.length),
    ):
        if value and not length:
            yield Problem(f"model.{field}", f"is unused while model.{field.partition('.')[0]}.length is 0")
    seconds = model.frames / codec.frame_rate
    if semantic.length and not math.isclose(semantic.length / semantic.rate, seconds, rel_tol=1e-4):
        yield Problem(
            "model.semantic.length",
            f"{semantic.length} codes at {semantic.rate:g} Hz span {semantic.length / semantic.rate:g} s, and "
            f"{model.frames} frames at {codec.frame_rate:g} Hz span {seconds:g} s; they must be the same",
        )
