"""Errors and rewards at fixed times and noise, and the sound of policy and reference from one seed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ...data.corpus import Split
from ...engine.feed import map_tensors
from ...evaluation.scores import Gallery, Report
from ...media.audio import write_audio
from ...seeds import generator, seed_of
from .data import Clip, Cutter, Take, make_batch, takes_of
from .distances import mel_distance, stft_distance
from .model import Denoiser, Networks
from .objective import errors_and_rewards, wins
from .sampling import sample_clips
from .spec import Spec
from .tracks import Recording

TIMES = (0.1, 0.3, 0.5, 0.7, 0.9)
CLIPS_PER_TAKE = 16


class Window(NamedTuple):
    take: Take
    start: int
    source: str

    @property
    def name(self) -> str:
        """What its draws follow from: the same whatever the source is called."""
        return f"{self.take.example.id}@{self.start}"

    def report(self, report: Report, score: str, value: float) -> None:
        report.add(score, value, example=f"{self.source}/{self.name}", file=f"{self.source}/{self.take.example.group}")

    def add_output(
        self, report: Report, audio: np.ndarray, truth: np.ndarray, rate: int, recording: Recording | None
    ) -> None:
        clip, source = self.take.example, self.source
        example = {"text": clip.facts.get("text"), "audio": truth, "sample_rate": rate}
        if recording:
            example |= {"recording": recording.samples, "recording_rate": recording.rate}
        output = {"audio": audio, "sample_rate": rate}
        report.add_output(example, output, name=f"{source}/{self.name}", file=f"{source}/{clip.group}")


def windows_of(spec: Spec, split: Split) -> Iterator[Window]:
    """Evenly spread over each take, and never overlapping."""
    frames = spec.model.frames
    for take in takes_of(split.examples, paired=spec.is_tuning, with_bad=spec.is_tuning):
        fit = max(1, take.frames // frames)
        count = min(fit, CLIPS_PER_TAKE)
        yield from (Window(take, n * fit // count * frames, split.name) for n in range(count))


def _groups(windows: Sequence[Window], size: int) -> list[Sequence[Window]]:
    return [windows[first : first + size] for first in range(0, len(windows), size)]


def _measure(
    model: Networks, cutter: Cutter, pulse: Callable[[], None], windows: Sequence[Window]
) -> tuple[np.ndarray, np.ndarray]:
    """Errors and rewards, both [windows, sides, times]."""
    pulse()
    clips, device = [cutter.cut(window.take, window.start) for window in windows], model.policy.output.weight.device
    results = []
    for t in TIMES:
        shape = clips[0].clean.shape[1:]
        noise = np.stack([generator("noise", w.name, str(t)).standard_normal(shape, np.float32) for w in windows])
        batch = make_batch(clips, noise, np.full(len(clips), t, np.float32))
        results.append(torch.stack(errors_and_rewards(model, map_tensors(batch, lambda tensor: tensor.to(device)))))
    error, reward = torch.stack(results, -1).double().numpy(force=True)
    return error, reward


def score_errors(spec: Spec, model: Networks, cutter: Cutter, splits: Sequence[Split], report: Report) -> None:
    contests: list[tuple[Window, float, Sequence[float]]] = []  # a chosen clip, its reward, and those it must beat
    for split in splits:
        bad: list[float] = []  # a clip that is labelled good meets all of these
        groups = _groups(list(windows_of(spec, split)), spec.train.micro_batch_size)
        measures = report.map(partial(_measure, model, cutter, report.pulse), groups)
        for windows, measured in zip(groups, measures, strict=True):
            for window, error, reward in zip(windows, *measured, strict=True):
                if not window.take.good[0]:
                    bad.append(reward.mean())
                    continue
                window.report(report, "denoising_error", error[0].mean())
                for t, value in zip(TIMES, error[0], strict=True):
                    window.report(report, f"denoising_error/t{t}", value)
                if model.reference is not None:
                    window.report(report, "reference_error", (error[0] + reward[0]).mean())
                contests.append((window, reward[0].mean(), [reward[1].mean()] if len(reward) > 1 else bad))
    if spec.is_tuning:
        _score_contests([contest for contest in contests if contest[2]], report)


def _score_contests(contests: Sequence[tuple[Window, float, Sequence[float]]], report: Report) -> None:
    for window, reward, rivals in contests:
        margins = float(reward) - torch.tensor(rivals, dtype=torch.float64)
        window.report(report, "preference_accuracy", wins(margins).mean().item())
        window.report(report, "reward_margin", margins.mean().item())
    if not contests:
        print("preference_accuracy needs pairs, or both good and bad clips, and this data has neither", flush=True)
        report.add_statistic("preference_accuracy", np.nan, n=0)


def score_samples(
    spec: Spec,
    model: Networks,
    cutter: Cutter,
    decode: Callable[[np.ndarray], np.ndarray],
    splits: Sequence[Split],
    report: Report,
) -> None:
    """The true clip is decoded too, so these distances leave out what the codec loses. Scorers get its recording."""
    options, rate = spec.samples, spec.model.codec.sample_rate
    windows = _sampled_windows(spec, splits)[: max(options.count, options.scored)]
    networks = {"": model.policy} | ({} if model.reference is None else {"reference": model.reference})
    for first in report.share(range(0, len(windows), spec.train.micro_batch_size)):
        group = windows[first : first + spec.train.micro_batch_size]
        clips = [cutter.cut(window.take, window.start) for window in group]
        truths = [decode(clip.clean[0, : clip.frames]) for clip in clips]
        for part, network in networks.items():
            for n, (window, made) in enumerate(zip(group, _sample(spec, network, group, clips), strict=True)):
                audio, suffix = decode(made), part and f"/{part}"
                if first + n < options.scored:
                    window.report(report, f"mel_distance{suffix}", mel_distance(audio, truths[n], rate))
                    window.report(report, f"stft_distance{suffix}", stft_distance(audio, truths[n]))
                    if not part and report.wants_outputs:
                        window.add_output(report, audio, truths[n], rate, cutter.recording(clips[n], audio.shape[1]))
                if first + n < options.count:
                    name = f"sample-{first + n + 1}{part and f'-{part}'}.wav"
                    write_audio(report.sample(name, _caption(spec, window), _prompt(spec, window)), audio, rate)


def render(
    spec: Spec,
    network: Denoiser,
    cutter: Cutter,
    decode: Callable[[np.ndarray], np.ndarray],
    splits: Sequence[Split],
    gallery: Gallery,
    numbers: range,
) -> None:
    for number, window in enumerate(_sampled_windows(spec, splits)[: numbers.stop]):
        if number in numbers:
            [made] = _sample(spec, network, [window], [cutter.cut(window.take, window.start)])
            path = gallery.sample(f"sample-{number + 1}.wav", _caption(spec, window), _prompt(spec, window))
            write_audio(path, decode(made), spec.model.codec.sample_rate)


def _sampled_windows(spec: Spec, splits: Sequence[Split]) -> list[Window]:
    windows = (window for split in splits for window in windows_of(spec, split) if window.take.good[0])
    return sorted(windows, key=lambda window: seed_of("sample", window.name))


def _sample(spec: Spec, network: Denoiser, windows: Sequence[Window], clips: Sequence[Clip]) -> list[np.ndarray]:
    rngs = [generator("sample", window.name) for window in windows]
    made = sample_clips(network, [clip.given for clip in clips], rngs, spec.samples.steps, spec.samples.guidance)
    return [latents[: clip.frames] for latents, clip in zip(made, clips, strict=True)]


def _prompt(spec: Spec, window: Window) -> str | None:
    return window.take.example.facts.get("text") if spec.model.text.length else None


def _caption(spec: Spec, window: Window) -> str:
    example, seconds = window.take.example, window.start / spec.model.codec.frame_rate
    text = _prompt(spec, window)
    return f"with the conditions of {example.id} at {seconds:.1f} s" + (f": {text:.200}" if text else "")
