"""composer: options, presets and checks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dalsegno.errors import Problem
from dalsegno.spec.memory import Blocks, Workload, attention, feed_forward
from dalsegno.spec.options import Count, Label, NameOrLocation, Natural, NonNegative, Options, Positive, Share
from dalsegno.spec.run import Request, RunSpec, Score
from dalsegno.spec.sections import Data, Optimizer, Samples

MANIFEST_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
NUMERATORS = {4: range(1, 13), 8: range(1, 16), 16: range(1, 16)}  # of the metres, by denominator
TEMPO_RANGE = (30, 480)
# Sizes that the tokenizer and the model fix, stated here so that a spec can be checked without either.
MARKERS, KEYS, PROGRAMS = 6, 128, 129  # the drums count as a program
BAR_CYCLE = 16
FRAMING = 9  # the most tokens that cutting a window out of its piece adds to it
LEAST_MUSIC = 16  # tokens of the piece itself that a window must have room for

Length = Annotated[int, Field(ge=32, le=2**17)]


class Augment(Options):
    transpose: Annotated[int, Field(ge=0, le=6)] = 0
    """Move each example by up to this many semitones, up or down. Drums stay as they are."""
    velocity_jitter: Annotated[int, Field(ge=0, le=15)] = 0
    """Move each note's velocity by up to this many of its levels (`model.vocabulary.velocities`)."""
    tempo_stretch: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Speed each example up or down by a factor of up to 1 plus this. By default, tempos lie 4.4% apart."""
    captioned: bool = False
    """Transpose and stretch examples that are shown with their caption, though it may name key or tempo."""


class MidiData(Data):
    caption_column: Label = "caption"
    """The manifest column that the `text` target reads."""
    cut: Literal["windows", "crops"] = "windows"
    """Train on consecutive windows of whole bars, or on crops that start at random bars. Validation uses windows."""
    packing: bool = False
    """Fill each training sequence with as many examples as fit. Validation is never packed."""
    min_tokens: Count = 1
    """Training examples with fewer tokens of music than this are left out, and counted in the log."""
    max_tokens: Length | None = None
    """Most tokens in an example. Default: `model.sequence_length`."""
    max_examples: Count | None = None
    """Most training examples that are taken from each source. They are the same for every seed."""
    augment: Augment = Field(default_factory=Augment)


class Tokens(Options):
    steps_per_beat: Literal[4, 8, 12, 16, 24, 32, 48] = 12
    """The grid of onsets, and of lengths under 4 beats. A beat is the metre's denominator; 12 holds triplets."""
    longest_beats: Literal[8, 16, 32, 64] = 16
    """Longer notes, and longer presses of the pedal, are cut to this."""
    velocities: Annotated[int, Field(ge=1, le=127)] = 16
    """Levels of loudness."""
    tempos_per_octave: Annotated[int, Field(ge=1, le=64)] = 16
    """Tempos from any one to its double, between 30 and 480 quarter notes a minute."""
    pedal: Literal["ignore", "lengthen", "tokens"] = "ignore"
    """The sustain pedal is left out, lengthens the notes that it holds, or has tokens of its own."""

    @property
    def bar_steps(self) -> int:
        """In the longest bar."""
        return max(map(max, NUMERATORS.values())) * self.steps_per_beat

    @property
    def lengths_per_beat(self) -> dict[tuple[int, int], int]:
        """By range of lengths, in beats."""
        ranges = {(0, 4): self.steps_per_beat, (4, 8): 4, (8, self.longest_beats): 2}
        return {(low, high): count for (low, high), count in ranges.items() if low < high}

    @property
    def tempos(self) -> int:
        return round(math.log2(TEMPO_RANGE[1] / TEMPO_RANGE[0])) * self.tempos_per_octave + 1

    @property
    def size(self) -> int:
        lengths = sum((high - low) * count for (low, high), count in self.lengths_per_beat.items())
        timing = sum(map(len, NUMERATORS.values())) + self.bar_steps + self.tempos
        return MARKERS + timing + PROGRAMS * (1 + (self.pedal == "tokens")) + 2 * KEYS + self.velocities + lengths


class Model(Options):
    target: Literal["unconditional", "text", "infill"] = "unconditional"
    """What the model learns: to compose freely, to follow a caption, or also to fill bars that were cut out."""
    width: Annotated[int, Field(ge=2, le=65536)] = 512
    """Of the transformer."""
    layers: Annotated[int, Field(ge=1, le=256)] = 6
    """Blocks."""
    heads: Annotated[int, Field(ge=1, le=1024)] = 8
    """Attention heads."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """On the embeddings and on the output of each branch."""
    positions: Literal["musical", "plain"] = "musical"
    """`musical` tells each token its bar, its step in the bar and its beat; `plain` gives only its index."""
    sequence_length: Length = 1024
    """Tokens in a sequence, not counting captions. A note takes four or five."""
    text_encoder: NameOrLocation = "google/flan-t5-base"
    """The frozen T5 that the `text` target uses: a hub name, or a folder with safetensors weights."""
    caption_tokens: Annotated[int, Field(ge=2, le=4096)] = 256
    """A caption is cut to this many of T5's tokens, with a line in the log."""
    cross_attention: bool = True
    """Attend to the caption in each block. Otherwise the encoded caption is a prefix of the sequence."""
    initial_gate: Annotated[float, Field(ge=0, le=3)] = 0.0
    """Where the cross-attention gates start. In a short run, start above 0 or the caption will not get through."""
    vocabulary: Tokens = Field(default_factory=Tokens)
    """What the tokens can tell apart. A model keeps its own for good."""

    @property
    def hidden(self) -> int:
        """Of the feed-forward layers: gated at 8/3 of the width, they weigh as much as plain ones at 4."""
        return 16 * math.ceil(self.width / 6)


class Objective(Options):
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Share of the target that is spread evenly over the wrong tokens, padding apart."""
    prompt_dropout: Share = 0.1
    """Share of the training examples whose caption is replaced by the empty prompt. Guidance needs some."""
    infill_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Share of the examples from which the `infill` target cuts bars. The rest stay in order."""
    infill_bars: Annotated[int, Field(ge=1, le=64)] = 4
    """Most bars that are cut out of an example."""


class ScaledOptimizer(Optimizer):
    lr_factor: Positive | None = None
    """In place of `lr`: the peak rate is 0.1 × this / √`model.width`."""


class Pieces(Samples):
    scored: Annotated[int, Field(ge=0, le=10_000)] = 16
    """Pieces that an evaluation composes for its musical scores. It composes at least `count`."""
    reference_files: Count | None = 2000
    """Most training files that are searched for copied passages and counted for the bigram model; null for all."""


class Generation(Request):
    suffix = ".mid"
    paths = frozenset({"midi"})

    prompt: str = ""
    """What to compose, for a model of the `text` target."""
    midi: str | None = None
    """A MIDI file to continue or, with --fill, to rewrite bars of."""
    fill: Annotated[str, Field(pattern=r"^\d{1,6}(-\d{1,6})?$")] | None = None
    """The bar or bars of --midi to rewrite, such as 5-6, for a model of the `infill` target."""
    bars: Count | None = None
    """Bars to compose. Default: until the model ends the piece."""
    max_tokens: Annotated[int, Field(ge=16, le=1_000_000)] | None = None
    """Stop after this many new tokens; a note takes four or five. Default: 4,096, or 2,048 for each bar asked for."""
    temperature: NonNegative = 1.0
    """Lower is more predictable; 0 always takes the likeliest token."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    """Draw only from the likeliest tokens that together have this probability."""
    guidance: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Above 1, follow the prompt more closely, at twice the work."""
    seed: Natural = 0
    """The same seed gives the same piece."""


_OPTIMIZER = {"betas": [0.9, 0.99], "eps": 1e-7, "weight_decay": 0.1, "schedule": "cosine", "floor": 0.1}
_AUGMENT = {"transpose": 6, "velocity_jitter": 1, "tempo_stretch": 0.1}
_FOR_CPU = {"dropout": 0.0, "text_encoder": "google-t5/t5-small", "initial_gate": 1.0}


def _for_gpus(width: int, layers: int, length: int, steps: int) -> dict[str, Any]:
    return {
        "data": {"cut": "crops", "packing": True, "augment": _AUGMENT},
        "model": {"width": width, "layers": layers, "heads": width // 64, "sequence_length": length},
        "optimizer": {**_OPTIMIZER, "lr": 6e-4, "warmup_steps": 2000},
        "train": {"steps": steps, "micro_batches": 8, "micro_batch_size": 8, "log_every": 20, "validate_every": 2000},
        "checkpoint": {"every_steps": 2000, "keep_every_steps": 20_000},
    }


class Spec(RunSpec):
    summary = "A transformer over MIDI events that composes freely, follows a text prompt or fills in bars."
    source_fields = frozenset({"split"})
    adjustable = frozenset(
        {"target", "dropout", "sequence_length", "text_encoder", "caption_tokens", "cross_attention", "initial_gate"}
    )
    forkable = frozenset({"model.dropout", "data.augment", "data.packing"})
    generation = Generation
    scores: ClassVar[dict[str, Score]] = {
        "nll_per_note": Score("Negative log-likelihood of the held-out pieces, in nats a note.", "lowest"),
        "nll_per_token": Score("The same, in nats a token.", "lowest"),
        "bigram_nll_per_note": Score("What a bigram model of the training tokens gets: the figure to beat.", None),
        "caption_gain": Score("Nats a note that a piece's own caption saves over another piece's.", "highest"),
        "infill_nll_per_note": Score("Of bars that were cut out, given the bars around them.", "lowest"),
        "key_match": Score("Share of the pieces that are in the key that their caption names.", "highest"),
        "tempo_match": Score("Share of the pieces that have the tempo that their caption names.", "highest"),
        "pitch_class_entropy": Score("In bits: 0 for one pitch class, 3.58 for all twelve alike.", None),
        "scale_consistency": Score("Share of the notes in the major or minor scale that fits best.", None),
        "groove_consistency": Score("Share of the steps on which neighbouring bars agree about an onset.", None),
        "empty_beat_rate": Score("Share of the beats in which no note begins.", None),
        "polyphony": Score("Mean number of pitched notes that sound together.", None),
        "longest_copy": Score("Notes in the longest passage that a piece shares with a training file.", None),
    }
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "model": {**_FOR_CPU, "width": 96, "layers": 2, "heads": 4, "sequence_length": 128},
            "optimizer": {**_OPTIMIZER, "lr": 3e-3, "warmup_steps": 20},
            "train": {"steps": 200, "micro_batch_size": 4, "validation_batches": 10},
            "checkpoint": {"every_steps": 100},
        },
        "small": {
            "data": {"cut": "crops", "packing": True, "augment": _AUGMENT},
            "model": {**_FOR_CPU, "width": 128, "layers": 4, "heads": 4, "sequence_length": 512},
            "optimizer": {**_OPTIMIZER, "lr": 2e-3, "warmup_steps": 100},
            "train": {"steps": 3000, "micro_batch_size": 2, "log_every": 5, "validate_every": 250},
            "checkpoint": {"every_steps": 500},
        },
        "base": _for_gpus(512, 6, length=1024, steps=100_000),
        "large": _for_gpus(768, 12, length=2048, steps=200_000),
    }

    data: MidiData
    model: Model
    objective: Objective
    optimizer: ScaledOptimizer = Field(default_factory=ScaledOptimizer)
    samples: Pieces = Field(default_factory=Pieces)

    @property
    def example_tokens(self) -> int:
        return self.data.max_tokens or self.model.sequence_length

    @property
    def music_tokens(self) -> int:
        """Most tokens that a window takes from its piece. Infilling adds three for each gap, and two more."""
        markers = 3 * self.objective.infill_bars + 2 if self.model.target == "infill" else 0
        return self.example_tokens - FRAMING - markers

    @property
    def peak_lr(self) -> float:
        factor = self.optimizer.lr_factor
        return 0.1 * factor / math.sqrt(self.model.width) if factor else self.optimizer.lr

    def derived(self) -> dict[str, Any]:
        return super().derived() | {"optimizer": {"lr": self.peak_lr}}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        model, data = self.model, self.data
        if model.width % (2 * model.heads):
            yield Problem("model.width", f"{model.width} does not give {model.heads} heads a whole, even size each")
        if model.positions == "musical" and model.heads % 2:
            yield Problem("model.heads", "musical positions turn half of the heads by the beat; give an even number")
        if self.example_tokens > model.sequence_length:
            yield Problem("data.max_tokens", f"cannot exceed model.sequence_length ({model.sequence_length})")
        elif self.music_tokens < LEAST_MUSIC:
            yield Problem("objective.infill_bars", f"so many gaps leave no room in {self.example_tokens} tokens")
        elif data.min_tokens > self.music_tokens:
            yield Problem("data.min_tokens", f"no example has more than {self.music_tokens} tokens of music")
        if self.optimizer.lr not in (self.peak_lr, self.presets[self.preset]["optimizer"]["lr"]):
            yield Problem("optimizer.lr_factor", f"gives a rate of {self.peak_lr:.3g}; set either it or optimizer.lr")
        sources = {"data.train": data.train, "data.validation": data.validation}
        for field, listed in (sources | {"evaluation.data": self.evaluation.data}).items():
            for source in listed or []:
                if model.target == "text" and not source.uri.lower().endswith(MANIFEST_SUFFIXES):
                    yield Problem(
                        field,
                        f"the text target needs captions, and '{source.uri}' is not a manifest; give a JSONL or CSV "
                        f"file of path and {data.caption_column}, or set model.target to unconditional",
                    )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        model, is_short = self.model, self.train.steps and self.train.steps < 2000
        if model.target == "text" and model.cross_attention and not model.initial_gate and is_short:
            yield Problem("model.initial_gate", "in so short a run a gate that starts at 0 may never open; try 1")

    def workload(self) -> Workload:
        model, width, rows = self.model, self.model.width, self.train.micro_batch_size
        length = model.sequence_length if self.data.packing else self.example_tokens
        weights, layers = self._music_weights(), [attention(width), feed_forward(width, model.hidden, gated=True)]
        if model.target == "text" and model.cross_attention:
            weights += 4 * model.layers * width**2
            layers.append(attention(width, rotary=False))
        elif model.target == "text":
            length += model.caption_tokens
        loose = rows * length * (3 * model.vocabulary.size + 4 * width + length * self.data.packing)
        return Workload(weights, weights, [Blocks(model.layers, rows * length, width, layers)], loose=loose)

    def parameter_count(self) -> int | None:
        return None if self.model.target == "text" else self._music_weights()  # the rest goes by the encoder's width

    def _music_weights(self) -> int:
        model, width = self.model, self.model.width
        block = 4 * width * width + 3 * width * model.hidden + 2 * width
        musical = (model.vocabulary.bar_steps + BAR_CYCLE) * width + 2 if model.positions == "musical" else 0
        return 2 * model.vocabulary.size * width + musical + model.layers * block + width
