"""tts: options, presets and checks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from dalsegno.errors import Problem
from dalsegno.spec.codecs import MIMI, MIMI_CHANNELS, MIMI_HOP, MIMI_RATE, codec_kind, is_own_codec
from dalsegno.spec.encoders import Encoder
from dalsegno.spec.memory import Blocks, Workload, attention, feed_forward
from dalsegno.spec.options import Count, Label, NameOrLocation, Natural, NonNegative, Options, PathKind, Positive, Share
from dalsegno.spec.run import Request, RunSpec, Score
from dalsegno.spec.sections import Data, Evaluation, Optimizer, Source, Train, name_sources
from dalsegno.storage.store import Store

from . import release_config

Size = Annotated[int, Field(ge=1, le=65536)]
Layout = Literal["basic", "interleave"]
Part = Literal["llm", "embeddings", "patch_encoder", "flow_head", "stop_head"]
Language = Annotated[str, Field(pattern=r"^[A-Za-z]{2,3}$")]
SCRATCH_VOCABULARY = 264  # the bytes, three markers and five control tokens
RELEASED_VOCABULARY = 151_672
VOICE_BANDS = 32  # of the log-mels that describe a voice where the codec has no speaker encoder
SAFE_FINE_TUNING_LR = 2e-4  # the peak of the makers' pretraining


class SpeechSource(Source):
    layout: Layout = "basic"
    """`basic` puts all the text before the audio; `interleave` follows each text token with one patch."""
    audio_column: Label | None = None
    """The manifest's column or key of audio paths. Default: `audio`, or another usual name."""
    text_column: Label | None = None
    """Its column or key of transcripts. Default: `text`, or another usual name."""


SpeechSources = Annotated[
    list[SpeechSource], Field(min_length=1, max_length=200), BeforeValidator(name_sources), PathKind.ALWAYS
]


class SpeechData(Data):
    train: SpeechSources  # type: ignore[assignment]
    """What to train on: a manifest, a folder that has one, shards, Parquet files, or a list of sources."""
    validation: SpeechSources | None = None  # type: ignore[assignment]
    """What to validate and evaluate on. Default: clips held out from `train`."""


class Stack(Options):
    width: Size
    """Of each block."""
    depth: Annotated[int, Field(ge=1, le=256)]
    """Blocks."""
    heads: Size
    """Attention heads."""
    ffn_width: Size
    """Hidden width of the feed-forward layers."""


class Llm(Stack):
    kv_heads: Size
    """Key and value heads, each shared by a group of `heads`."""


class FlowHead(Stack):
    rope_base: Positive = 10_000.0
    """Base of the rotary positions."""


class Model(Options):
    codec: Annotated[str, *codec_kind("audio_vae")] = "mel"
    """`mel`, which needs no weights; `mimi`, `dac`, `encodec` or `oobleck`; or your own `package.module:Class`.
    `audio_vae` comes with a release in `init_from`."""
    codec_name: NameOrLocation | None = None
    """The codec's weights, by hub id or folder."""
    codec_channels: Size | None = None
    """Values in the codec's own frames. Default: `latent_dim`. More than that are projected down to it."""
    sample_rate: Annotated[int, Field(ge=4000, le=192_000)] = 16_000
    """In Hz. All audio is mixed to mono and resampled to it."""
    hop: Annotated[int, Field(ge=2, le=65536)] = 320
    """Samples in a frame of the codec."""
    latent_dim: Size = 64
    """Values in a frame of the model: the codec's channels, their principal components, or mel bands."""
    patch_size: Annotated[int, Field(ge=2, le=64, multiple_of=2)] = 4
    """Frames in a patch, which is what one step of the language model speaks."""
    llm: Llm
    """The language model, a Qwen2."""
    patch_encoder: Stack
    """The transformer that turns each patch into the language model's next input."""
    flow_head: FlowHead
    """The diffusion transformer (DiT) that draws each patch."""
    cfg_droprate: Share = 0.2
    """Share of the training clips whose flow head sees nothing of the language model. Guidance needs some."""
    xvec_drop_rate: Share = 0.2
    """Share of the training clips that have no speaker vector. Speaking without a voice clip needs some; at 1, no
    vector is ever used."""
    fm_sigma: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The noise that is left at the end of the flow."""

    @property
    def has_learned_codec(self) -> bool:
        """Other than a release's."""
        return self.codec not in ("mel", "audio_vae")

    @property
    def is_projected(self) -> bool:
        return (self.codec_channels or 0) > self.latent_dim

    @property
    def patch_samples(self) -> int:
        return self.patch_size * self.hop

    def patches(self, seconds: float) -> int:
        """The fewest that last this long."""
        return math.ceil(round(seconds * self.sample_rate) / self.patch_samples)

    def seconds(self, patches: int) -> float:
        return patches * self.patch_samples / self.sample_rate


class Objective(Options):
    flow_weight: Positive = 1.0
    """Of the flow-matching loss, which trains all but the stop head."""
    stop_weight: Positive = 1.0
    """Of the stop head's loss, which trains nothing else."""


class PartRates(Options):
    llm: Positive = 1.0
    """For the language model."""
    patch_encoder: Positive = 1.0
    """For the patch encoder."""
    flow_head: Positive = 1.0
    """For the flow head, with the projections of its inputs."""
    stop_head: Positive = 1.0
    """For the stop head."""


class SpeechOptimizer(Optimizer):
    lr_scale: PartRates = Field(default_factory=PartRates)
    """Each part's learning rate, as a multiple of `lr`."""


class SpeechTrain(Train):
    micro_batch_size: Annotated[int, Field(ge=1, le=65536)] = 64
    """Most clips in a micro-batch; the two budgets usually bind first."""
    micro_batch_seconds: Annotated[float, Field(gt=0, le=86_400)] = 30.0
    """Most audio in a micro-batch, padding included. A longer clip is skipped and listed."""
    micro_batch_tokens: Count = 2048
    """Most text tokens and patches in a micro-batch, padding included. A longer clip is skipped and listed."""
    sorting_pool: Count = 100
    """Clips that are sorted by length together. More of them means less padding and less varied micro-batches."""
    freeze: list[Part] = Field([])
    """Parts that are not trained. `embeddings` is the token table alone, which `llm` includes."""


class SpeechEvaluation(Evaluation):
    data: SpeechSources | None = None  # type: ignore[assignment]
    """What to evaluate on. Default: the run's validation data."""
    utterances: Natural = 50
    """Held-out texts that are spoken, for the scores that need generated speech. The losses use every clip."""
    recognizer: NameOrLocation | None = "openai/whisper-small"
    """The Whisper model, by hub name or folder, that transcribes them; null leaves the word error rates out."""
    language: Language | None = None
    """The language that it is told to hear, such as `en`. Default: it guesses for each clip."""
    speaker_model: NameOrLocation | None = None
    """A speaker verifier, such as `microsoft/wavlm-base-plus-sv`, for `verifier_similarity`."""
    numbers: Literal["whole", "digits"] = "whole"
    """What counts as a word in a number. `digits` is for codes and telephone numbers, which are said digit by digit."""
    continuation: bool | None = None
    """Whether speech goes on from its voice clip and that clip's text, as the makers recommend, or has only the clip's
    speaker vector. Default: it goes on only from the clips that a Seed-TTS-eval list names."""

    @property
    def recognizer_encoder(self) -> Encoder | None:
        name = self.utterances and self.recognizer
        return Encoder("evaluation.recognizer", name, "recognition") if name else None

    @property
    def speaker_encoder(self) -> Encoder | None:
        name = self.utterances and self.speaker_model
        return Encoder("evaluation.speaker_model", name, "speaker") if name else None


class Generation(Request):
    suffix = ".wav"
    paths = frozenset({"voice"})

    text: str
    """What to say."""
    voice: Path | None = None
    """A few seconds of the voice to speak in."""
    voice_text: str | None = None
    """What is said in the voice clip. With it, the model goes on from the clip, and so follows it more closely."""
    language: Language | None = None
    """Opens the text with a tag such as [EN], for a model that was trained with those."""
    layout: Layout = "basic"
    """The order of text and audio; use one that the model was trained on."""
    steps: Annotated[int, Field(ge=1, le=1000)] = 10
    """Euler steps for each patch."""
    guidance: NonNegative = 1.2
    """Strength of classifier-free guidance; 0 is none."""
    speaker_scale: NonNegative = 1.5
    """Multiplies the speaker vector."""
    stop_threshold: Share = 0.8
    """A patch whose stop probability exceeds this is the last."""
    max_seconds: Annotated[float, Field(gt=0, le=3600)] | None = None
    """Where speech that has not stopped is cut off. Default: at 500 patches, those of the voice clip included."""
    seed: Natural = 0
    """The same seed gives the same speech."""

    @model_validator(mode="after")
    def _is_complete(self) -> Generation:
        if not self.text.strip():
            raise ValueError("the text is empty")
        if self.voice_text is not None and (self.voice is None or not self.voice_text.strip()):
            raise ValueError("a voice text is the transcript of a voice clip; give both, or leave it out")
        return self


def _stack(width: int, depth: int, heads: int, ffn_width: int) -> dict[str, int]:
    return {"width": width, "depth": depth, "heads": heads, "ffn_width": ffn_width}


def _for_cpu(width: int, llm_depth: int, flow_depth: int) -> dict[str, Any]:
    return {
        "llm": {**_stack(width, llm_depth, 4, 2 * width), "kv_heads": 2},
        "patch_encoder": _stack(width, 1, 4, 2 * width),
        "flow_head": _stack(width, flow_depth, 4, 2 * width),
        "cfg_droprate": 0.1,
        "xvec_drop_rate": 0.5,  # a short clip's mean spectrum hints at its words, and would stand in for the text
    }


def _on_mimi(components: int) -> dict[str, Any]:
    codec = {"codec": "mimi", "codec_name": MIMI, "codec_channels": MIMI_CHANNELS}
    return {**codec, "sample_rate": MIMI_RATE, "hop": MIMI_HOP, "latent_dim": components, "patch_size": 2}


# The patch encoder has no final norm. At the flow head's rate its output grows until it drowns the text.
_FROM_SCRATCH = {"lr_scale": {"llm": 0.25, "patch_encoder": 0.03}}
_BY_MUON = {"kind": "muon", "lr_scale": {"patch_encoder": 0.03}, "weight_decay": 0.05, "floor": 0.02}
_OF_SPEECH = ("word_error_rate", "speaker_similarity", "verifier_similarity", "stop_rate")
_BEST = {
    "best_by": "val/flow_loss"
}  # a few hours of speech are soon overfitted, and most checkpoints get no evaluation


class Spec(RunSpec):
    summary = "Text to speech: a language model whose flow head draws continuous audio latents (dots.tts)."
    source_fields = frozenset({"split", "audio_root"})
    adjustable = frozenset({"cfg_droprate", "xvec_drop_rate"})
    forkable = frozenset({"model.cfg_droprate", "model.xvec_drop_rate"})
    unforkable = frozenset({"train.freeze"})
    generation = Generation
    scores: ClassVar[dict[str, Score]] = {
        "flow_loss": Score("Squared error of the flow head's velocity on held-out clips, with fixed draws.", "lowest"),
        "flow_loss_of_zero": Score("The same for a head that predicts zero: the figure to beat.", None),
        "text_advantage": Score("How much the flow loss rises when each clip gets another's text.", "highest"),
        "stop_loss": Score("Cross-entropy of the stop head; guessing gives 0.69.", "lowest"),
        "word_error_rate": Score("Of Whisper on generated speech; insertions can take it past 1.", "lowest"),
        "codec_word_error_rate": Score("The same on the real clips after a round trip through the codec.", None),
        "speaker_similarity": Score("Cosine of the speaker vectors of generated speech and its voice clip.", "highest"),
        "verifier_similarity": Score("The same by evaluation.speaker_model, in place of the model's own.", "highest"),
        "real_verifier_similarity": Score("The same for the real recording, in place of generated speech.", None),
        "stop_rate": Score("Share of the utterances that stop within twice the real length plus a second.", "highest"),
    }
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "data": {"validation_share": 0.125},
            "model": {**_for_cpu(64, 2, 2), "latent_dim": 24},
            "optimizer": {**_FROM_SCRATCH, "lr": 4e-3, "warmup_steps": 20, "weight_decay": 0.01, "floor": 0.05},
            "train": {"steps": 300, "micro_batch_size": 6, "validation_batches": 8},
            "checkpoint": {**_BEST, "every_steps": 100},
            "evaluation": {"utterances": 12, "recognizer": None},
        },
        "small": {
            "model": _for_cpu(96, 2, 3),
            "optimizer": {**_FROM_SCRATCH, "lr": 3e-3, "warmup_steps": 50, "weight_decay": 0.05, "floor": 0.02},
            "train": {"steps": 2000, "micro_batch_seconds": 15, "log_every": 5, "validate_every": 250},
            "checkpoint": {**_BEST, "every_steps": 500},
        },
        "mimi_tiny": {
            "model": {**_for_cpu(96, 3, 2), **_on_mimi(32)},
            "optimizer": {**_BY_MUON, "lr": 3e-3, "warmup_steps": 50},
            "train": {"steps": 1000, "micro_batch_seconds": 40, "log_every": 10, "validate_every": 100},
            "checkpoint": {**_BEST, "every_steps": 500},
        },
        "mimi_small": {
            "model": {**_for_cpu(256, 6, 4), **_on_mimi(128)},
            "optimizer": {**_BY_MUON, "lr": 1e-3, "warmup_steps": 500},
            "train": {"steps": 20_000, "micro_batch_seconds": 120, "log_every": 20, "validate_every": 1000},
            "checkpoint": {**_BEST, "every_steps": 2000},
        },
        # The makers' fine-tuning recipe. The sizes matter only without `init_from`.
        "dots_tts": {
            "model": {
                "llm": {**_stack(1536, 28, 12, 8960), "kv_heads": 2},
                "patch_encoder": _stack(1024, 24, 16, 4096),
                "flow_head": _stack(1024, 18, 16, 4096),
            },
            "optimizer": {"lr": 1e-5, "betas": [0.9, 0.999], "warmup_steps": 50, "weight_decay": 0.01},
            "train": {"steps": 500, "micro_batches": 2},
            "checkpoint": {**_BEST, "every_steps": 100, "keep_every_steps": 500},
            "evaluation": {"recognizer": "openai/whisper-large-v3"},
        },
    }

    data: SpeechData
    model: Model
    objective: Objective
    optimizer: SpeechOptimizer = Field(default_factory=SpeechOptimizer)
    train: SpeechTrain = Field(default_factory=SpeechTrain)
    evaluation: SpeechEvaluation = Field(default_factory=SpeechEvaluation)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        model = self.model
        for name in ("llm", "patch_encoder", "flow_head"):
            stack: Stack = getattr(model, name)
            if stack.width % stack.heads:
                yield Problem(f"model.{name}.width", f"{stack.width} is not divisible by its heads ({stack.heads})")
            elif name != "patch_encoder" and stack.width // stack.heads % 2:
                yield Problem(f"model.{name}.width", "rotary positions need an even head size (width / heads)")
        if model.llm.heads % model.llm.kv_heads:
            yield Problem("model.llm.kv_heads", f"must divide model.llm.heads ({model.llm.heads})")
        yield from self._codec_problems()
        if set(PartRates.model_fields) <= set(self.train.freeze):
            yield Problem("train.freeze", "this leaves nothing to train")
        needed = self.checkpoint.best_by
        if needed in _OF_SPEECH and not self.evaluation.utterances:
            yield Problem("checkpoint.best_by", f"{needed} needs evaluation.utterances above 0")
        elif needed == "word_error_rate" and not self.evaluation.recognizer:
            yield Problem("checkpoint.best_by", f"{needed} needs evaluation.recognizer")
        elif needed == "verifier_similarity" and not self.evaluation.speaker_model:
            yield Problem("checkpoint.best_by", f"{needed} needs evaluation.speaker_model")

    def encoders(self) -> list[Encoder]:
        judges = filter(None, (self.evaluation.recognizer_encoder, self.evaluation.speaker_encoder))
        return [*super().encoders(), *judges]

    def _codec_problems(self) -> Iterator[Problem]:
        model = self.model
        if model.codec == "audio_vae" and self.init_from is None:
            yield Problem("model.codec", "the AudioVAE is not trained here; set init_from to a released model's folder")
        if model.codec == "mel" and model.latent_dim > model.hop:
            yield Problem("model.latent_dim", f"a hop of {model.hop} samples cannot fill {model.latent_dim} mel bands")
        if not model.has_learned_codec:
            for option in ("codec_name", "codec_channels"):
                if getattr(model, option):
                    yield Problem(f"model.{option}", f"the codec {model.codec} has no use for it; set it to null")
        elif is_own_codec(model.codec) and not self.code:
            yield Problem("model.codec", "say which folder holds it, with `code`")
        elif not is_own_codec(model.codec) and not model.codec_name:
            yield Problem("model.codec_name", f"name the weights of {model.codec}, by hub id or folder")
        if model.codec_channels and model.codec_channels < model.latent_dim:
            yield Problem("model.latent_dim", f"cannot exceed model.codec_channels ({model.codec_channels})")

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.model.codec == "audio_vae" and self.optimizer.lr > SAFE_FINE_TUNING_LR and not self.train.lora:
            yield Problem(
                "optimizer.lr", f"{self.optimizer.lr:g} is likely to wreck released weights; try preset: dots_tts"
            )
        if self.init_from is None and self.preset == "dots_tts":
            yield Problem("init_from", "is not set, so this fine-tuning recipe starts from random weights")
        if self.init_from is None and self.train.freeze:
            yield Problem("train.freeze", "without init_from, the frozen parts keep their random weights")
        if self.model.flow_head.width <= self.model.latent_dim:
            yield Problem("model.flow_head.width", "should exceed model.latent_dim, or noise cannot pass through it")

    def workload(self) -> Workload:
        model, train = self.model, self.train
        weights = self._weights(RELEASED_VOCABULARY if model.codec == "audio_vae" else SCRATCH_VOCABULARY)
        frozen = {*train.freeze, *(["embeddings"] if "llm" in train.freeze else [])}
        patches = model.patches(train.micro_batch_seconds)

        def blocks(stack: Stack, positions: int, *, qk_norm: bool = False, gated: bool = False) -> Blocks:
            layers = attention(stack.width, qk_norm=qk_norm), feed_forward(stack.width, stack.ffn_width, gated=gated)
            return Blocks(stack.depth, positions, stack.width, layers)

        stacks = [
            blocks(model.patch_encoder, patches * model.patch_size // 2),
            blocks(model.llm, min(train.micro_batch_tokens, 2 * patches), gated=True),  # a text token for each patch
            blocks(model.flow_head, 2 * patches * (1 + model.patch_size), qk_norm=True),
        ]
        trained = sum(count for part, count in weights.items() if part not in frozen)
        loose = 4 * stacks[-1].positions * model.flow_head.width
        return Workload(sum(weights.values()), trained, stacks, weights["embeddings"], loose)

    def parameter_count(self) -> int | None:
        """A release's depends on its tokenizer."""
        return sum(self._weights(SCRATCH_VOCABULARY).values()) if self.model.codec != "audio_vae" else None

    def _weights(self, vocabulary: int) -> dict[Part, int]:
        """By part, with the embeddings apart from the rest of the language model."""
        model = self.model
        llm, encoder, head, latent = model.llm, model.patch_encoder, model.flow_head, model.latent_dim

        def linear(inputs: int, outputs: int) -> int:
            return (inputs + 1) * outputs

        def block(stack: Stack) -> int:
            mlp = linear(stack.width, stack.ffn_width) + linear(stack.ffn_width, stack.width)
            return 4 * stack.width**2 + stack.width + mlp

        keys = llm.width // llm.heads * llm.kv_heads
        layer = linear(llm.width, llm.width + 2 * keys) + llm.width * (llm.width + 3 * llm.ffn_width + 2)
        patches = encoder.depth * (block(encoder) + 2 * encoder.width) + linear(2 * latent, latent)
        patches += linear(latent, encoder.width) + linear(encoder.width * model.patch_size // 2, llm.width)
        square = linear(head.width, head.width)
        flow = head.depth * (block(head) + 6 * square + 2 * head.width // head.heads) + 4 * square
        speaker = 2 * (VOICE_BANDS if model.has_learned_codec else latent)
        flow += sum(linear(inputs, head.width) for inputs in (256, llm.width, latent, latent, speaker))
        flow += 2 * head.width + linear(head.width, latent)
        return {
            "embeddings": vocabulary * llm.width,
            "llm": llm.depth * layer + llm.width,
            "patch_encoder": patches,
            "flow_head": flow,
            "stop_head": linear(llm.width, llm.width + 2),
        }

    @classmethod
    def read_release(cls, folder: Store) -> dict[str, Any] | None:
        return release_config.model_section(folder)
