"""The entries of `evaluation.scorers`: a function of the user's, or a built-in score with its encoder."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidatorFunctionWrapHandler, WrapValidator

from ..errors import Problem
from .encoders import Encoder, Use
from .options import NameOrLocation, Options, Word
from .own_code import ImportPath

Kind = Literal[
    "frechet_audio_distance",
    "kernel_audio_distance",
    "frechet_video_distance",
    "kernel_video_distance",
    "text_audio_agreement",
]


class About(NamedTuple):
    description: str
    better: Literal["lowest", "highest"]
    use: Use


_FRECHET = "Fréchet distance of generated from real {}, by {{}}. It is higher on fewer examples."
_KERNEL = "Kernel distance of generated from real {}, by {{}}. It is unbiased, so it may fall below 0."
ABOUT: dict[Kind, About] = {
    "frechet_audio_distance": About(_FRECHET.format("audio"), "lowest", "audio"),
    "kernel_audio_distance": About(_KERNEL.format("audio"), "lowest", "audio"),
    "frechet_video_distance": About(_FRECHET.format("video"), "lowest", "video"),
    "kernel_video_distance": About(_KERNEL.format("video"), "lowest", "video"),
    "text_audio_agreement": About("Cosine of generated audio and its text, by {}.", "highest", "text_audio"),
}


class Scorer(Options):
    score: Kind
    """Which of the built-in scores."""
    encoder: NameOrLocation
    """The pretrained model that it goes by: a hub id, such as `laion/larger_clap_general`, or a folder or URI."""
    name: Word | None = None
    """What results and gates call it. Default: `score`."""
    window_seconds: Annotated[float, Field(ge=0.02, le=3600)] | None = None
    """For a distance of audio, how much gives one vector. Default: 1, but for CLAP and AST the 10 that they hear."""

    @property
    def called(self) -> str:
        return self.name or self.score

    @property
    def about(self) -> About:
        about, windows = ABOUT[self.score], f" on windows of {self.window_seconds:g} s" if self.window_seconds else ""
        return about._replace(description=about.description.format(f"{self.encoder}{windows}"))

    def encoder_at(self, number: int) -> Encoder:
        return Encoder(f"evaluation.scorers.{number}.encoder", self.encoder, self.about.use)


def _by_its_form(value: Any, _: ValidatorFunctionWrapHandler) -> Any:
    """Left to the union, one mistake would be reported once for each form."""
    if isinstance(value, dict | Scorer):
        return Scorer.model_validate(value)
    if isinstance(value, str) and value in ABOUT:
        forms = f"{{score: {value}, encoder: ORG/NAME}} in a spec, or --scorer {value}=ORG/NAME"
        raise ValueError(f"say which model it goes by: {forms}")
    return TypeAdapter(ImportPath).validate_python(value, strict=True)


Scorers = Annotated[list[Annotated[ImportPath | Scorer, WrapValidator(_by_its_form)]], Field(max_length=20)]


def built_in(scorers: Sequence[str | Scorer]) -> dict[int, Scorer]:
    """By their places in the list."""
    return {number: scorer for number, scorer in enumerate(scorers) if isinstance(scorer, Scorer)}


def functions(scorers: Sequence[Any]) -> dict[int, str]:
    """By their places in the list, which may be that of a stored spec."""
    return {number: scorer for number, scorer in enumerate(scorers) if isinstance(scorer, str)}


def scorer_problems(
    scorers: Sequence[str | Scorer], taken: Collection[str], makes: Collection[str] | None, method: str
) -> Iterator[Problem]:
    """`taken` are the method's own scores, and `makes` the media that it generates, if that is known."""
    names = set(taken)
    for number, scorer in built_in(scorers).items():
        field, medium = f"evaluation.scorers.{number}", scorer.about.use.removeprefix("text_")
        if scorer.called in names:
            yield Problem(f"{field}.name", f"another score is named '{scorer.called}'; give this one a name of its own")
        if makes is not None and medium not in makes:
            yield Problem(f"{field}.score", f"it judges generated {medium}, and {method} makes none")
        if scorer.window_seconds and scorer.about.use != "audio":
            yield Problem(f"{field}.window_seconds", "only a distance of audio has windows; remove it")
        names.add(scorer.called)
