"""The sections of an audio_diffusion spec, and the options of its generator."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from dalsegno.spec.codecs import CodecKind, is_own_codec
from dalsegno.spec.options import Location, NameOrLocation, Natural, NonNegative, Options, Positive, Share, Word
from dalsegno.spec.run import Request
from dalsegno.spec.sections import Data, Samples

Size = Annotated[int, Field(ge=1, le=65536)]
Length = Annotated[int, Field(ge=0, le=65536)]
Steps = Annotated[int, Field(ge=1, le=10_000)]
SkipFactors = Annotated[list[Size], Field(min_length=1, max_length=100)]
Prediction = Literal["v", "rectified_flow", "rf_denoiser"]
Loss = Literal["denoise", "dpo", "ipo", "kto"]

BYTE_VOCABULARY = 257  # with padding


class PreferenceData(Data):
    denoise_on: Literal["chosen", "both"] | None = None
    """Which sides of pairs or labelled clips the `denoise` loss learns. Without it, that loss refuses such data."""


class Codec(Options):
    kind: CodecKind = "mel"
    """`mel` (log-mel frames, with no weights), `mimi`, `dac`, `encodec`, `oobleck`, or your `package.module:Class`."""
    name: NameOrLocation | None = None
    """The autoencoder's name or folder. Without it, a published kind trains on memory maps and makes no sound."""
    subfolder: Word | None = None
    """Where the autoencoder lies inside `name`, such as `vae`."""
    sample_rate: Annotated[int, Field(ge=1000, le=384_000)] = 16_000
    """In Hz. All audio is resampled to it."""
    hop: Size = 320
    """Samples in a latent frame."""
    channels: Size = 64
    """Of a latent frame; for `mel`, the number of bands."""
    n_fft: Size = 1024
    """Samples in the Fourier transform of `mel`."""
    scale: Positive | None = None
    """Multiplies latents on the way in. Default: the memory map's, or else the training audio is standardised."""
    components: Size | None = None
    """Model only this many principal components of the training data's latents. Default: all `channels`."""

    @property
    def can_decode(self) -> bool:
        return self.kind == "mel" or self.name is not None or is_own_codec(self.kind)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop


class Text(Options):
    length: Length = 0
    """Tokens of a text that the model reads; 0 turns text off."""
    tokenizer: NameOrLocation | None = None
    """A transformers tokenizer, by name or folder; the model keeps a copy. Default: UTF-8 bytes."""
    vocabulary: Annotated[int, Field(ge=2, le=2**24)] = BYTE_VOCABULARY
    """Text ids. The last is padding, so the tokenizer must have fewer."""


class Semantic(Options):
    length: Length = 0
    """Semantic codes in a clip; 0 turns them off. They must span the same time as `model.frames`."""
    rate: Positive = 25.0
    """Codes a second."""
    vocabulary: Annotated[int, Field(ge=2, le=2**24)] = 4001
    """Semantic ids. The last is padding."""
    encoder: Location | None = None
    """The folder of an audio_ssl model. Audio that comes without codes gets them by k-means over its frames."""
    centroids: Location | None = None
    """An .npy of [vocabulary - 1, features] that the embeddings start from; with `encoder`, it replaces k-means."""

    @property
    def padding(self) -> int:
        return self.vocabulary - 1


class Model(Options):
    form: Literal["prefix", "cross_attention"] = "prefix"
    """`prefix` puts all conditions into one sequence; `cross_attention`, the cheaper, keeps text and codes out."""
    prediction: Prediction = "v"
    """What the network predicts, which also decides the sampler."""
    width: Size = 1536
    """Of the transformer."""
    depth: Annotated[int, Field(ge=1, le=256)] = 24
    """Blocks in it."""
    head_size: Size = 64
    """Channels in an attention head."""
    mlp_ratio: Annotated[float, Field(ge=0.25, le=64)] = 4.0
    """Hidden width of the SwiGLU layers, relative to `width`."""
    frames: Size = 750
    """Latent frames in a clip, and in each chunk of long audio."""
    patch_frames: Annotated[int, Field(ge=1, le=256)] = 1
    """Consecutive latent frames that make one token. It must divide `frames` and the lengths of the contexts."""
    context_frames: Length = 0
    """Frames of the preceding audio that the model hears; 0 turns the context off."""
    infill_frames: Length = 0
    """Frames of the clip, from its start, that may be given around a gap; 0 turns infill off."""
    stem_frames: Length = 0
    """Frames of an accompanying stem, from the clip's start; 0 turns the stem off."""
    share_context_projection: bool = False
    """Use one input projection for context, infill and stem."""
    freeze_pads: bool = False
    """Do not train the vectors that stand in for masked frames and padding."""
    codec: Codec = Field(default_factory=Codec)
    text: Text = Field(default_factory=Text)
    semantic: Semantic = Field(default_factory=Semantic)

    @property
    def channels(self) -> int:
        """Of a frame as the network has it."""
        return self.codec.components or self.codec.channels

    @property
    def heard(self) -> dict[str, int]:
        """The lengths of the conditions that are latents, without those that are off."""
        lengths = {"context": self.context_frames, "infill": self.infill_frames, "stem": self.stem_frames}
        return {kind: length for kind, length in lengths.items() if length}


class Augmentation(Options):
    """Applied in training only. Both sides of a pair get the same."""

    aligned_text: Share = 0.5
    """Chance that `aligned_text` takes the place of `text`."""
    condition_dropout: Share = 0.1
    """Chance that all conditions are dropped together, which guidance needs."""
    context_noise: Share = 1.0
    """Chance that the context gets Gaussian noise."""
    context_noise_amplitude: NonNegative = 1.0
    """That noise's deviation is drawn evenly between 0 and this."""
    context_blank: Share = 0.2
    """Chance that the start of the context is masked."""
    context_blank_share: Share = 1 / 6
    """The least that is masked then, as a share of `model.context_frames`: 5 s of 30."""
    context_drop: Share = 0.5
    """Chance that the context is masked wholly."""
    self_infill: Share = 0.5
    """Chance that a clip without `infill` is given itself around a random gap. Pairs never are."""
    semantic_tail: Share = 0.2
    """Chance that the codes are padding from a random place on."""
    semantic_drop: Share = 0.0
    """Chance that all codes are padding."""
    semantic_thin: Share = 0.0
    """Chance that only every nth code is kept."""
    semantic_thin_to: Annotated[int, Field(ge=2, le=65536)] | SkipFactors = 2
    """That n, or a list of them from which each clip draws one evenly; there, 1 keeps all codes."""
    semantic_replace: Share = 0.0
    """Share of the codes that are replaced at random."""
    mean_input: Share = 0.0
    """Chance that both sides of a pair are denoised from their mean latent, each towards its own target."""

    @field_validator("semantic_thin_to", mode="wrap")
    @classmethod
    def _one_complaint(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            expected = "a whole number from 2 to 65536, or a list of up to 100 whole numbers from 1 to 65536"
            raise ValueError(f"should be {expected}, not {value!r:.60}") from None


class Objective(Options):
    loss: Loss | None = None
    """`denoise`, or a preference loss. Default: `ipo` with `init_from`, and `denoise` without."""
    beta: Positive | None = None
    """The preference loss's β. Default: 1 for `ipo`, 2,500 for `dpo`, 1,000 for `kto`."""
    label_smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    """For `dpo`: the share of the labels that is taken to be wrong."""
    chosen_weight: Positive = 1.0
    """For `kto`: the weight of good clips."""
    rejected_weight: Positive = 1.0
    """For `kto`: the weight of bad clips."""
    anchor: NonNegative = 0.0
    """Weight of the chosen side's own error in the loss, which keeps the two errors from rising together."""
    reference_free: bool = False
    """Keep no reference: a reward is just the negative error."""
    swap_labels: bool = False
    """Tune towards the rejected side, as a control. Scores still go by the data's labels."""
    time_draw: Literal["uniform", "logit_normal", "truncated_logit_normal", "log_snr"] = "uniform"
    """How the time is drawn; 1 is pure noise. `uniform` follows a scrambled Sobol sequence through the run."""
    time_levels: Natural | None = None
    """Round the time up to one of this many even levels; 0 does not. Default: 12 for tuning, 0 for denoising."""
    times: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1, max_length=1000)] | None = None
    """Draw evenly from these times instead, such as the ones that your sampler visits."""
    augmentation: Augmentation = Field(default_factory=Augmentation)


class Previews(Samples):
    steps: Steps = 8
    """Sampler steps in an evaluation."""
    guidance: NonNegative = 1.0
    """Its guidance; 1 is none."""
    scored: Annotated[int, Field(ge=0, le=100_000)] = 24
    """Clips that are generated and decoded for the mel and STFT distances."""


class Generation(Request):
    suffix = ".wav"
    paths = frozenset({"semantic", "context", "infill", "stem"})

    prompt: str | None = None
    """The text or lyrics."""
    seconds: Annotated[float, Field(gt=0, le=3600)] | None = None
    """Length of the audio. Default: that of the codes, infill or stem, or else one clip."""
    semantic: str | None = None
    """Semantic codes: an .npy file, numbers with commas between, or an audio file if the model has an encoder."""
    context: str | None = None
    """An audio file to go on from."""
    infill: str | None = None
    """An audio file to fill a gap in."""
    infill_start: NonNegative | None = None
    """Where that gap begins, in seconds."""
    infill_end: Positive | None = None
    """Where it ends."""
    stem: str | None = None
    """An audio file to play along with."""
    steps: Steps = 32
    """Sampler steps."""
    guidance: NonNegative = 1.0
    """How far to push away from the unconditional prediction; 1 is not at all."""
    seed: Natural = 0
    """The same seed gives the same audio."""
