"""world_model: options, presets and checks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dalsegno.documents import merge
from dalsegno.errors import Problem
from dalsegno.spec import run
from dalsegno.spec.encoders import Encoder
from dalsegno.spec.memory import Blocks, Kept, Workload, attention, feed_forward
from dalsegno.spec.options import Count, Label, Location, NameOrLocation, Natural, NonNegative, Options, Positive, Share
from dalsegno.spec.run import Request, RunSpec, Score
from dalsegno.storage.store import Store

from . import release_config

Depth = Annotated[int, Field(ge=1, le=256)]
Size = Annotated[int, Field(ge=1, le=65536)]
SamplingSteps = Annotated[int, Field(ge=2, le=1000)]
ActionNetwork = Literal[
    "concat+modulate", "concat+cross_attention", "concat+mlp", "concat", "modulate", "cross_attention", "mlp", "none"
]

BASE_WIDTH = 256  # at which muP changes no rate and no initial size
BASE_BATCH, MAX_LR_SCALE = 64, 8
VAE_CELL, VAE_CHANNELS = 8, 4  # of the makers' VAE: pixels along a cell's side, and values in a cell
MAKERS_VAE = "stabilityai/stable-video-diffusion-img2vid"


class Data(run.Data):
    temperature: Annotated[float, Field(ge=0.1)] = 3.0
    """A domain with n windows gets micro-batches in proportion to n^(1/temperature); 1 is by size."""
    mixture_root: Location | None = None
    """Where the folders of a mixture file's domains lie. Default: beside that file."""
    folder_template: Label | None = None
    """Their names, with `{domain}` and, if they come split, `{split}` for `train` or `val`. Default: HMA's names."""
    stride: Count | None = None
    """Recorded frames from one modelled frame to the next. Default: half of each domain's rate in Hz."""
    overlap: bool = False
    """Train on every window. Otherwise, as always in validation, no two windows share a frame."""
    max_episodes: Count | None = None
    """Train on only the first so many episodes of each domain."""
    overfit_one_batch: bool = False
    """Train on one fixed micro-batch of windows from each domain, to see that the model can fit it."""


class Sampling(Options):
    steps: SamplingSteps = 100
    """Denoising steps for each patch."""
    rounds: Depth = 2
    """Passes of the trunk for each frame; each reveals more of its patches."""
    temperature: NonNegative = 0.0
    """Scales the noise that each denoising step adds. The starting noise stays, so 0 is still random."""
    keep_revealed: bool = True
    """Keep a patch once it is drawn. HMA draws all revealed patches again in each round."""


class Model(Options):
    frames: Annotated[int, Field(ge=2, le=1024)] = 12
    """Frames in a window."""
    prompt_frames: Size = 4
    """Frames that a rollout starts from."""
    vae: NameOrLocation | None = None
    """A diffusers VAE that encodes videos and decodes latents. Without one, videos are modelled as pixels."""
    image_size: Annotated[list[Size], Field(min_length=2, max_length=2)] = Field([256, 256])
    """Height and width to which videos are scaled and centre-cropped."""
    pixel_block: Size = 2
    """Without a VAE, each square of this many pixels a side is one cell of the latents."""
    patch: Size = 2
    """Cells along each side of a patch."""
    width: Size = 256
    """Of the trunk."""
    depth: Depth = 32
    """Layers in the trunk."""
    heads: Size = 8
    """Attention heads."""
    mlp_ratio: Annotated[float, Field(ge=0.25, le=64)] = 4.0
    """Hidden width of the feed-forward layers, relative to the trunk's."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """In the feed-forward layers."""
    qkv_bias: bool = True
    """Biases on queries, keys and values."""
    proj_bias: bool = True
    """Biases on the attentions' outputs."""
    mlp_bias: bool = False
    """Biases in the feed-forward layers."""
    qk_norm: bool = False
    """Normalise queries and keys, in place of each layer's two norms."""
    mup: bool = True
    """Scale rates and initial weights with the width, so that a rate tuned on a narrow model suits a wide one."""
    action_network: ActionNetwork = "concat+modulate"
    """How actions enter: as extra tokens (`concat`), and in each layer by modulation, attention or a sum (`mlp`)."""
    action_slots: Size = 64
    """Extra tokens in each frame, with `concat`."""
    predict_actions: bool = False
    """Also hide some frames' actions, and train a head for each domain to draw them. Needs `concat`."""
    head_width: Size = 1024
    """Of the diffusion head."""
    head_depth: Depth = 4
    """Blocks in the diffusion head."""
    prediction: Literal["noise", "clean"] = "noise"
    """What the head estimates: the noise, as in HMA, or the clean patch, which suits pixels and short runs."""
    noise_scale: Annotated[float, Field(ge=0.1, le=1000)] = 1.0
    """Raises the noise at every timestep. Large, smooth patches need that, or the head reads them without the trunk."""
    sampling: Sampling = Field(default_factory=Sampling)
    """How evaluations and `generate` draw frames."""

    @property
    def width_ratio(self) -> float:
        """muP's m."""
        return self.width / BASE_WIDTH if self.mup else 1.0

    @property
    def takes_actions(self) -> bool:
        return self.action_network != "none"

    @property
    def used_action_slots(self) -> int:
        return self.action_slots if "concat" in self.action_network else 0


class Objective(Options):
    clean_prompt_share: Share = 0.2
    """Share of the micro-batches in which at least `model.prompt_frames` frames stay unmasked; otherwise one does."""
    mask_floor: Annotated[float, Field(ge=0, le=0.9)] = 0.1
    """A frame's cells are masked with probability cos(πu/2), for u uniform between this and `mask_ceiling`."""
    mask_ceiling: Share = 1.0
    """Lower it to train mostly on frames that are almost wholly masked, which suits sampling in few rounds."""
    noise_draws: Annotated[int, Field(ge=1, le=256)] = 1
    """Times and noises drawn for each scored patch. They cost passes of the head, not of the trunk."""
    variational_weight: NonNegative = 1.0
    """Of the term that trains the sampler's variances, which matter only at temperatures above 0."""
    action_weight: NonNegative = 1.0
    """Of the actions' loss, with `model.predict_actions`."""


class Optimizer(run.Optimizer):
    base_lr: Positive | None = None
    """If set, `lr` becomes this times (windows in a step / 64), with that factor held between 1 and 8."""
    warm_start_factor: NonNegative = 1.0
    """Multiplies the rate of the weights that came from `init_from`. New domains keep the full rate."""


class Evaluation(run.Evaluation):
    windows: Count = 200
    """Most windows that are scored in each domain."""
    action_draws: Annotated[int, Field(ge=1, le=100)] = 5
    """Rollouts under random actions, for each window's `delta_psnr`."""
    perceptual_encoder: NameOrLocation | None = None
    """A DINOv2, ViT or ResNet for `perceptual_distance`, such as `facebook/dinov2-small`: a hub name or a folder."""


class Generation(Request):
    suffix = ".webm"
    paths = frozenset({"prompt", "actions", "vae"})

    prompt: str
    """A video or an image to start from, or an .npy of latents."""
    actions: str | None = None
    """An .npy or CSV with a row for each recorded frame from the prompt's first, if the model takes actions."""
    domain: str | None = None
    """Whose actions they are. Default: the only domain that takes actions of their width."""
    prompt_frames: Count | None = None
    """Frames to take from the prompt, at the domain's stride. Default: the model's, or all of a shorter prompt."""
    frames: Count | None = None
    """Frames to generate. Default: as many as the actions lead to, or with none, as fill a window."""
    vae: str | None = None
    """The VAE's name or folder. Default: the model's."""
    steps: SamplingSteps | None = None
    """Denoising steps. Default: the model's."""
    rounds: Depth | None = None
    """Passes of the trunk for each frame. Default: the model's."""
    temperature: NonNegative | None = None
    """Of the denoising steps. Default: the model's."""
    keep_revealed: bool | None = None
    """true keeps each patch once it is drawn, and false draws it again in each round. Default: the model's."""
    seed: Natural = 0
    """Fixes the draws."""


def _rollout_scores(suffix: str, rollout: str, copied: str) -> dict[str, Score]:
    return {
        f"psnr{suffix}": Score(f"Peak signal-to-noise ratio, in dB, of frames predicted {rollout}.", "highest"),
        f"ssim{suffix}": Score(f"Structural similarity of frames predicted {rollout}.", "highest"),
        f"delta_psnr{suffix}": Score(f"`psnr{suffix}` less the same under random actions: control.", "highest"),
        f"psnr_over_copy{suffix}": Score(f"`psnr{suffix}` less `copy_psnr{suffix}`, window by window.", "highest"),
        f"copy_psnr{suffix}": Score(f"The baseline: PSNR of copying {copied}.", None),
        f"copy_ssim{suffix}": Score(f"The baseline: SSIM of copying {copied}.", None),
        f"raw_psnr{suffix}": Score(
            f"`psnr{suffix}` against the recorded frames, not the VAE's copy of them.", "highest"
        ),
        f"raw_ssim{suffix}": Score(f"`ssim{suffix}` against the recorded frames.", "highest"),
        f"raw_copy_psnr{suffix}": Score(f"The baseline: `copy_psnr{suffix}` among the recorded frames.", None),
        f"perceptual_distance{suffix}": Score(
            f"Cosine distance, patch by patch, of frames predicted {rollout}.", "lowest"
        ),
        f"copy_perceptual_distance{suffix}": Score(f"The baseline: the same for copying {copied}.", None),
    }


def _published(width: int) -> dict[str, Any]:
    """The makers' model and their optimizer for 30 data sets, with the paper's batch and length."""
    return {
        "model": {"width": width, "vae": MAKERS_VAE, "sampling": {"rounds": 4, "keep_revealed": False}},
        "optimizer": {"lr": 2e-4, "weight_decay": 0.01, "clip_norm": 10.0, "warmup_steps": 500, "schedule": "constant"},
        "train": {"steps": 60_000, "micro_batches": 16, "micro_batch_size": 4, "log_every": 20, "validate_every": 2000},
        "checkpoint": {"every_steps": 2000, "keep_every_steps": 10_000},
    }


_TINY = {
    "data": {"overlap": True},
    "model": {
        "frames": 4,
        "prompt_frames": 2,
        "image_size": [16, 16],
        "pixel_block": 4,
        "width": 64,
        "depth": 2,
        "heads": 4,
        "mlp_ratio": 2.0,
        "dropout": 0.0,
        "mup": False,
        "action_slots": 1,
        "head_width": 64,
        "head_depth": 1,
        "prediction": "clean",
        "noise_scale": 32.0,
        "sampling": {"steps": 4, "rounds": 1},
    },
    "objective": {"clean_prompt_share": 0.5, "mask_floor": 0.0, "mask_ceiling": 0.3, "variational_weight": 0.01},
    "optimizer": {"lr": 2e-3, "weight_decay": 0.01, "warmup_steps": 20, "floor": 0.02},
    "train": {"steps": 600, "validation_batches": 8},
    "checkpoint": {"every_steps": 200},
    "evaluation": {"windows": 48, "action_draws": 2},
}
_SMALL = {
    "model": {"image_size": [32, 32], "depth": 3, "head_width": 128, "noise_scale": 16.0},
    "optimizer": {"warmup_steps": 50},
    "train": {"steps": 1600, "log_every": 5, "validate_every": 200, "validation_batches": 16},
    "checkpoint": {"every_steps": 400},
    "evaluation": {"windows": 200, "action_draws": 5},
}


class Spec(RunSpec):
    summary = "An action-conditioned video model for many robots at once: masked frames and a diffusion head (HMA)."
    adjustable = frozenset(
        {"prompt_frames", "vae", "image_size", "dropout", "predict_actions"}
        | {f"sampling.{field}" for field in Sampling.model_fields}
    )
    forkable = frozenset({"model.dropout", "model.prompt_frames", "model.sampling", "data.temperature", "data.overlap"})
    source_fields = frozenset({"split", "camera"})
    generation = Generation
    scores: ClassVar[dict[str, Score]] = {
        **_rollout_scores("", "from the prompt and the model's own frames", "the prompt's last frame"),
        **_rollout_scores("_teacher_forced", "each from the true past", "the true frame before"),
        "codec_psnr": Score("PSNR of the VAE's copy of the recorded frames: about the most for `raw_psnr`.", None),
    }
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": _TINY,
        "small": merge(_TINY, _SMALL),
        "hma_d128": _published(128),
        "hma_d256": _published(256),
        "hma_d512": _published(512),
    }

    data: Data
    model: Model
    objective: Objective
    optimizer: Optimizer = Field(default_factory=Optimizer)
    evaluation: Evaluation = Field(default_factory=Evaluation)

    @property
    def _batch(self) -> int:
        return self.train.micro_batches * self.train.micro_batch_size

    @property
    def perceptual_encoder(self) -> Encoder | None:
        name = self.evaluation.perceptual_encoder
        return Encoder("evaluation.perceptual_encoder", name, "image") if name else None

    def encoders(self) -> list[Encoder]:
        return [*super().encoders(), *filter(None, [self.perceptual_encoder])]

    def derived(self) -> dict[str, Any]:
        if self.optimizer.base_lr is None:
            return super().derived()
        scale = min(max(self._batch / BASE_BATCH, 1), MAX_LR_SCALE)
        return super().derived() | {"optimizer": {"lr": self.optimizer.base_lr * scale}}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        model, template = self.model, self.data.folder_template
        if model.width % model.heads:
            yield Problem("model.width", f"{model.width} is not divisible by model.heads ({model.heads})")
        if model.prompt_frames >= model.frames:
            yield Problem("model.prompt_frames", f"must be below model.frames ({model.frames}), or none is predicted")
        if model.predict_actions and not model.used_action_slots:
            yield Problem("model.predict_actions", "reads the action tokens, so model.action_network needs `concat`")
        if self.objective.mask_ceiling < self.objective.mask_floor:
            yield Problem("objective.mask_ceiling", f"lies below objective.mask_floor ({self.objective.mask_floor:g})")
        if self.optimizer.warm_start_factor != 1 and self.init_from is None:
            yield Problem("optimizer.warm_start_factor", "applies to the weights of init_from, which is not set")
        asked = {f"evaluation.gate.{n}.score": rule.score for n, rule in enumerate(self.evaluation.gate)}
        for field, score in (asked | {"checkpoint.best_by": self.checkpoint.best_by or ""}).items():
            name = score.partition("/")[0]
            if name in self.scores and "perceptual" in name and not self.perceptual_encoder:
                yield Problem(field, f"{name} needs evaluation.perceptual_encoder")
        if template and (
            "{domain}" not in template or set("{}") & set(template.replace("{domain}", "").replace("{split}", ""))
        ):
            yield Problem("data.folder_template", "must hold {domain}, may hold {split}, and can have no other braces")

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if base := self.optimizer.base_lr:
            yield Problem(
                "optimizer.lr",
                f"is set to {self.optimizer.lr:g}: {self.optimizer.lr / base:g} times optimizer.base_lr, "
                f"for {self._batch} windows in a step",
            )

    def workload(self) -> Workload:
        """For videos of `model.image_size`, a VAE like the makers', and one domain a source."""
        model, width, head = self.model, self.model.width, self.model.head_width
        side = model.patch * (VAE_CELL if model.vae else model.pixel_block)
        frames, patches = self.train.micro_batch_size * model.frames, math.prod(model.image_size) // side**2
        hidden, draws = int(model.mlp_ratio * width), frames * patches * self.objective.noise_draws
        mixing = attention(width, rotary=False, qk_norm=model.qk_norm)
        layers = [mixing, mixing, feed_forward(width, hidden * (2 if model.dropout else 1), gated=False)]
        stacks = [
            Blocks(model.depth, frames * (patches + model.used_action_slots), width, layers),
            Blocks(model.head_depth + 1, draws, head, [Kept(3 * head, 7 * head)]),
        ]
        domains = len(self.data.train) * model.depth * 4 * width**2
        weights = model.depth * (8 * width + 2 * hidden) * width + (5 * model.head_depth + 4) * head**2 + domains
        values = model.patch**2 * (VAE_CHANNELS if model.vae else 3 * model.pixel_block**2)
        return Workload(weights, weights, stacks, domains, loose=20 * draws * values + 2 * draws * 256)

    @classmethod
    def read_release(cls, folder: Store) -> dict[str, Any] | None:
        return release_config.read_model(folder)
