"""audio_ssl: options, presets and checks, and the configuration file of PupuM2D's releases."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dalsegno.documents import decode
from dalsegno.errors import DataError, Problem
from dalsegno.spec.memory import Blocks, Workload, attention, feed_forward
from dalsegno.spec.options import Count, Label, NonNegative, Options, Positive, Share
from dalsegno.spec.run import RunSpec, Score
from dalsegno.spec.sections import Data
from dalsegno.storage.store import Store

Depth = Annotated[int, Field(ge=1, le=256)]
Size = Annotated[int, Field(ge=1, le=65536)]
Column = Annotated[str, Field(min_length=1, max_length=80)]
ProbeKind = Literal["class", "tags", "number"]
# What each kind of probe adds to its column's name, and what that score is.
_PROBE_SCORES: dict[ProbeKind, dict[str, str]] = {
    "class": {"accuracy": "Accuracy"},
    "tags": {"roc_auc": "Area under the ROC curve, by tag,", "average_precision": "Average precision, by tag,"},
    "number": {"r2": "R²"},
}


def probe_scores(column: str, kind: ProbeKind) -> dict[str, Score]:
    word = "_".join(re.findall(r"\w[\w.\-]*", column))  # a header may be any text, and a score's name may not
    return {
        f"{word}_{name}": Score(f"{what} of a linear probe for `{column}`, fitted on another split.", "highest")
        for name, what in _PROBE_SCORES[kind].items()
    }


class AudioData(Data):
    label_column: Label = "label"
    """The manifest column, or key of a shard's `.json` member, that the probe predicts. Training uses no labels."""
    labels_from_folders: bool = False
    """In a folder source, take the name of each file's top subfolder as its label."""
    probes: Annotated[dict[Column, ProbeKind], Field(max_length=20)] = Field({})
    """Columns that linear probes learn on the training split, each with what it holds: `class`, `tags` or `number`."""
    max_probe_examples: Annotated[int, Field(ge=2, le=1_000_000)] = 20_000
    """Most examples that `probes` are fitted on. They are the same for every model."""


class Model(Options):
    sample_rate: Annotated[int, Field(ge=1000, le=384_000)] = 24_000
    """In Hz. All audio is mixed to mono and resampled to it."""
    n_fft: Size = 1024
    """Samples in a Fourier transform."""
    window: Size = 1024
    """Samples in its Hann window."""
    hop: Size = 240
    """Samples between frames."""
    mels: Size = 128
    """Mel bands."""
    fmin: NonNegative = 0.0
    """Lower edge of the mel bands, in Hz."""
    fmax: Positive | None = None
    """Upper edge of the mel bands, in Hz. Default: half the sample rate."""
    normalize: bool = True
    """Standardise the log-mel, with the statistics of `init_from` or else of the training data."""
    clip_frames: Count = 1024
    """Frames in a training clip, and in each window when long audio is embedded."""
    patch_frames: Size = 4
    """Frames in a patch."""
    patch_mels: Size = 16
    """Mel bands in a patch."""
    width: Size = 192
    """Of the student and teacher."""
    depth: Depth = 12
    """Blocks in the student and teacher."""
    heads: Size = 3
    """Attention heads in the student and teacher."""
    predictor_width: Size = 192
    """Of the predictor."""
    predictor_depth: Depth = 8
    """Blocks in the predictor."""
    predictor_heads: Size = 3
    """Attention heads in the predictor."""
    mlp_ratio: Annotated[float, Field(ge=0.25, le=64)] = 4.0
    """Hidden width of the feed-forward layers, relative to the block's."""
    swiglu: bool = True
    """Gate the feed-forward layers; otherwise they use GELU."""
    norm: Literal["layer", "rms"] = "layer"
    """LayerNorm or RMSNorm."""
    layer_scale: Positive | None = None
    """If set, the initial value of a per-channel gain on each branch."""
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Stochastic depth in the student's last block; it rises from 0 in the first."""
    drop_path_uniform: bool = False
    """Use `drop_path` in every block."""

    @property
    def grid(self) -> tuple[int, int]:
        """Patches along time and along the mel bands."""
        return self.clip_frames // self.patch_frames, self.mels // self.patch_mels

    @property
    def clip_samples(self) -> int:
        return self.clip_frames * self.hop

    def stack_weights(self, width: int, depth: int) -> int:
        """Of so many blocks, and the norm after them."""
        norm, hidden = 2 if self.norm == "layer" else 1, int(self.mlp_ratio * width)
        mlp = (width + 1) * hidden * (2 if self.swiglu else 1) + (hidden + 1) * width
        gains = 2 * width if self.layer_scale else 0
        return depth * (4 * width * (width + 1) + mlp + 2 * norm * width + gains) + norm * width


class Objective(Options):
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.8
    """Share of the patches that the student does not see."""
    block_share: Share = 0.3
    """Share of the micro-batches masked in rectangles, once the curriculum is over."""
    stripe_share: Share = 0.3
    """Share masked in stripes of time or of one band. The rest are masked at random."""
    curriculum_start: Share = 0.1
    """Share of the schedule's horizon during which all masks are random."""
    curriculum_end: Share = 0.5
    """Share of the horizon at which blocks and stripes reach their shares; 0 turns the curriculum off."""
    normalize_targets: bool = True
    """Standardise each of the teacher's tokens."""
    momentum: Share = 0.996
    """Share of the teacher that is kept at the first update."""
    final_momentum: Share = 1.0
    """The same at the schedule's horizon; it moves there in a straight line."""


_OPTIMIZER = {
    "betas": [0.9, 0.95],
    "eps": 1e-6,
    "weight_decay": 0.04,
    "final_weight_decay": 0.4,
    "clip_norm": 3.0,
}
_CPU_AUDIO = {"sample_rate": 16_000, "n_fft": 512, "window": 512, "hop": 160, "mels": 64}


def _published(width: int, depth: int, heads: int, predictor_width: int, lr: float) -> dict[str, Any]:
    """The encoder, the predictor's depth and the run's length are the makers'; the rest is not known."""
    predictor = {"predictor_width": predictor_width, "predictor_heads": predictor_width // 64}
    return {
        "model": {"width": width, "depth": depth, "heads": heads, **predictor},
        "optimizer": {**_OPTIMIZER, "lr": lr, "warmup_steps": 25_000, "floor": 1e-3},
        "train": {
            "steps": 500_000,
            "micro_batches": 8,
            "micro_batch_size": 32,
            "log_every": 20,
            "validate_every": 5000,
        },
        "checkpoint": {"every_steps": 5000, "keep_every_steps": 50_000},
    }


def _for_cpu(width: int, depth: int, heads: int) -> dict[str, Any]:
    predictor = {"predictor_width": width, "predictor_depth": 2, "predictor_heads": heads}
    return {**_CPU_AUDIO, "width": width, "depth": depth, "heads": heads, **predictor, "mlp_ratio": 2.0}


class Spec(RunSpec):
    summary = "A self-supervised music encoder: a student and a teacher over masked spectrograms (PupuM2D)."
    source_fields = frozenset({"split", "audio_root"})
    adjustable = frozenset({"clip_frames", "drop_path", "drop_path_uniform"})
    forkable = frozenset(f"model.{field}" for field in adjustable)
    scores: ClassVar[dict[str, Score]] = {
        "retrieval": Score("Mean average precision at finding a clip's own track among all clips.", "highest"),
        "probe_accuracy": Score("Of a linear probe on files that it was not fitted on; needs labels.", "highest"),
        "effective_rank": Score("Dimensions that the clip vectors really use; near 1 after a collapse.", "highest"),
        "feature_spread": Score("Standard deviation of a feature over the clips; near 0 after a collapse.", None),
    }
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "data": {"validation_share": 0.25},
            "model": {**_for_cpu(64, 2, 2), "clip_frames": 64},
            "objective": {"mask_ratio": 0.75, "momentum": 0.99, "final_momentum": 0.998},
            "optimizer": {**_OPTIMIZER, "lr": 1e-3, "warmup_steps": 30, "floor": 0.01},
            "train": {"steps": 800, "micro_batch_size": 3, "validation_batches": 8},
            "checkpoint": {"every_steps": 100},
        },
        "small": {
            "model": {**_for_cpu(96, 4, 3), "clip_frames": 128},
            "objective": {"mask_ratio": 0.75, "final_momentum": 0.999},
            "optimizer": {**_OPTIMIZER, "lr": 1e-3, "warmup_steps": 250, "floor": 0.01},
            "train": {"steps": 5000, "log_every": 5, "validate_every": 250, "validation_batches": 16},
            "checkpoint": {"every_steps": 500},
        },
        "m2d_tiny": _published(192, 12, 3, predictor_width=192, lr=1e-3),
        "base": _published(768, 12, 12, predictor_width=512, lr=5e-4),
        "large": _published(1024, 24, 16, predictor_width=512, lr=3e-4),
    }

    data: AudioData
    model: Model
    objective: Objective

    @property
    def known_scores(self) -> dict[str, Score]:
        probed = [probe_scores(column, kind) for column, kind in sorted(self.data.probes.items())]
        return self.scores | {name: score for one in probed for name, score in one.items()} | super().known_scores

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        named = set(super().known_scores)
        for column, kind in self.data.probes.items():
            if taken := (its := probe_scores(column, kind).keys()) & named:
                yield Problem(f"data.probes.{column}", f"another score is already named {min(taken)}")
            named.update(its)
        model, objective = self.model, self.objective
        for part in ("", "predictor_"):
            width, heads = getattr(model, f"{part}width"), getattr(model, f"{part}heads")
            if width % heads:
                yield Problem(f"model.{part}width", f"{width} is not divisible by model.{part}heads ({heads})")
            elif width // heads % 4:
                yield Problem(
                    f"model.{part}width",
                    f"rotary positions need a head size divisible by 4, and {width} / {heads} is {width // heads}",
                )
        for whole, part in (("clip_frames", "patch_frames"), ("mels", "patch_mels")):
            if getattr(model, whole) % getattr(model, part):
                yield Problem(
                    f"model.{whole}",
                    f"{getattr(model, whole)} is not divisible by model.{part} ({getattr(model, part)})",
                )
        for field in ("window", "hop"):
            if getattr(model, field) > model.n_fft:
                yield Problem(f"model.{field}", f"cannot exceed model.n_fft ({model.n_fft})")
        if model.clip_samples < model.n_fft:
            yield Problem("model.clip_frames", f"a clip must span at least model.n_fft ({model.n_fft}) samples")
        nyquist = model.sample_rate / 2
        if not model.fmin < (model.fmax or nyquist) <= nyquist:
            yield Problem("model.fmax", f"must lie above model.fmin and at most at half the sample rate ({nyquist:g})")
        patches = math.prod(model.grid)
        if min(int(patches * objective.mask_ratio), int(patches * (1 - objective.mask_ratio))) < 1:
            yield Problem("objective.mask_ratio", f"of {patches} patches, at least one must be seen and one masked")
        if objective.block_share + objective.stripe_share > 1 + 1e-9:
            yield Problem("objective.stripe_share", "together with objective.block_share it exceeds 1")
        if 0 < objective.curriculum_end < objective.curriculum_start:
            yield Problem("objective.curriculum_end", "lies before objective.curriculum_start")

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.train.steps and (1 - self.objective.momentum) * self.train.steps < 3:
            yield Problem(
                "objective.momentum",
                f"in {self.train.steps} steps the teacher, which is the encoder that you get, will hardly move",
            )

    def workload(self) -> Workload:
        model, clips, weights = self.model, self.train.micro_batch_size, self.parameter_count()
        patches = clips * math.prod(model.grid)

        def blocks(depth: int, positions: int, width: int) -> Blocks:
            layers = attention(width), feed_forward(width, int(model.mlp_ratio * width), gated=model.swiglu)
            return Blocks(depth, positions, width, layers)

        student = blocks(model.depth, int(patches * (1 - self.objective.mask_ratio)), model.width)
        predictor = blocks(model.predictor_depth, patches, model.predictor_width)
        trained = weights - model.stack_weights(model.width, model.depth)
        return Workload(weights, trained, [student, predictor], loose=6 * patches * model.width)

    def parameter_count(self) -> int:
        model, stack = self.model, self.model.stack_weights
        width, narrow = model.width, model.predictor_width
        patches = (model.patch_frames * model.patch_mels + 1) * width + stack(width, 0)
        projections = (narrow + 1) * width + (0 if narrow == width else (width + 1) * narrow)
        return patches + 2 * stack(width, model.depth) + stack(narrow, model.predictor_depth) + projections + narrow

    @classmethod
    def read_release(cls, folder: Store) -> dict[str, Any] | None:
        if not folder.exists(RELEASE_CONFIG):
            return None
        import json5

        name = folder.uri(RELEASE_CONFIG)
        try:
            args = json5.loads(decode(folder.read(RELEASE_CONFIG), name))
            theirs = {**_RELEASE_DEFAULTS, **args["preprocess"], **args["model"]}
            model = {field: theirs[key] for keys in RELEASE_KEYS.values() for key, field in keys.items()}
            model["patch_frames"], model["patch_mels"] = theirs["patch_size"]
        except KeyError as error:
            raise DataError(f"{name}: the key {error} is missing") from None
        except (ValueError, TypeError) as error:
            raise DataError(f"{name}: {error}") from None
        for key, supported in RELEASE_CONSTANTS.items():
            if theirs.get(key, supported) != supported:
                raise DataError(f"{name}: {key} is {theirs[key]}, and only {supported} is supported")
        release_weights(folder)
        return model


RELEASE_CONFIG = "args.json"
# Their key to our field, by their section.
RELEASE_KEYS = {
    "preprocess": {
        "sample_rate": "sample_rate",
        "n_fft": "n_fft",
        "win_size": "window",
        "hop_size": "hop",
        "n_mels": "mels",
        "fmin": "fmin",
        "fmax": "fmax",
        "cut_mel_frame": "clip_frames",
        "normalize": "normalize",
    },
    "model": {
        "embed_dim": "width",
        "depth": "depth",
        "num_heads": "heads",
        "decoder_embed_dim": "predictor_width",
        "decoder_depth": "predictor_depth",
        "decoder_num_heads": "predictor_heads",
        "mlp_ratio": "mlp_ratio",
        "use_swiglu": "swiglu",
        "norm_layer": "norm",
        "layer_scale_init_value": "layer_scale",
        "drop_path_rate": "drop_path",
        "drop_path_uniform": "drop_path_uniform",
    },
}
# With `frequency_first` the makers' reshape mixes channels with positions.
RELEASE_CONSTANTS = {"in_chans": 1, "frequency_first": False, "flip_ft": True}
_RELEASE_DEFAULTS = {
    "use_swiglu": True,
    "norm_layer": "layer",
    "layer_scale_init_value": None,
    "drop_path_rate": 0.0,
    "drop_path_uniform": False,
}


def release_weights(folder: Store) -> str:
    """The key of a release's weights: those of its highest step."""
    pattern = re.compile(r"checkpoint/step-(\d+)[^/]*/model\.safetensors")
    steps = [
        (int(found[1]), found[0]) for stored in folder.list("checkpoint") if (found := pattern.fullmatch(stored.key))
    ]
    if steps:
        return max(steps)[1]
    if folder.exists("model.safetensors"):
        return "model.safetensors"
    raise DataError(f"{folder.url} has {RELEASE_CONFIG} but no checkpoint/step-*/model.safetensors")
