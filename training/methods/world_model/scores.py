"""How close rollouts come to the truth, how much of that is owed to the actions, and what copying would score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from heapq import nsmallest

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, cosine_similarity

from ...encoders.pictures import PictureEncoder
from ...evaluation.scores import Gallery, Report
from ...media.video import enlarge, write_video
from ...seeds import generator, seed_of
from .codecs import Codec, Pixels, Undecoded, to_bytes
from .data import Window, Windows
from .model import Network
from .sampling import Draws, roll_out
from .spec import Spec

ROUNDING_ERROR = 1 / (12 * 255**2)  # of 8-bit pixels. As a floor it keeps a still scene at 58.9 dB, not infinity
SSIM_WINDOW = 7
SAMPLE_HEIGHT = 192


def psnr(videos: Tensor, truth: Tensor) -> Tensor:  # [videos, frames, rows, columns, colours] -> [videos]
    return -10 * (videos - truth).square().flatten(1).mean(1).clamp(min=ROUNDING_ERROR).log10()


def ssim(videos: Tensor, truth: Tensor) -> Tensor:
    """Wang et al. 2004, over uniform windows with sample covariances, and averaged over frames and colours."""
    x, y = (pictures.expand_as(truth).movedim(-1, 2).flatten(1, 2) for pictures in (videos, truth))
    side = min(SSIM_WINDOW, *x.shape[2:])
    mean_x, mean_y, xx, yy, xy = (avg_pool2d(values, side, stride=1) for values in (x, y, x * x, y * y, x * y))
    unbiased = side**2 / max(side**2 - 1, 1)
    variances, covariance = unbiased * (xx - mean_x**2 + yy - mean_y**2), unbiased * (xy - mean_x * mean_y)
    brightness = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).flatten(1).mean(1)


def perceptual_distance(patches: Tensor, truth: Tensor) -> Tensor:  # [frames, patches, width] -> []
    """One less the cosine between the features of the same place in both, so that what is misplaced counts."""
    return (1 - cosine_similarity(patches, truth, dim=-1)).mean()


def _chosen(dataset: Windows, count: int) -> list[Window]:
    return nsmallest(count, map(dataset.window, range(len(dataset))), lambda window: seed_of("scored", window.id))


class Evaluator:
    def __init__(
        self, spec: Spec, model: Network, codec: Codec, device: torch.device, pulse: Callable[[], None]
    ) -> None:
        self._spec, self._model, self._codec, self._device, self._pulse = spec, model, codec, device, pulse
        self._prompt = prompt = spec.model.prompt_frames
        # For each kind of rollout, by what its scores' names end in: the true frames that its baseline copies.
        self._copied = {"": slice(prompt - 1, prompt), "_teacher_forced": slice(prompt - 1, -1)}

    def run(self, datasets: Sequence[Windows], report: Report) -> None:
        if isinstance(self._codec, Undecoded):
            print("model.vae is not set, so scores and samples are of the latents, not of decoded frames", flush=True)
        size = self._spec.train.micro_batch_size
        for dataset in datasets:
            windows = _chosen(dataset, self._spec.evaluation.windows)
            raw = [] if isinstance(self._codec, Pixels) else dataset.read_raw(windows, self._pulse)
            for start in report.share(range(0, len(windows), size)):
                self._score(dataset, windows[start : start + size], raw[start : start + size], report)
        self.render(datasets, report, range(self._spec.samples.count))

    def render(self, datasets: Sequence[Windows], gallery: Gallery, numbers: range) -> None:
        """The domains take turns."""
        for first, dataset in enumerate(datasets):
            turns = range(first, numbers.stop, len(datasets))
            for count, window in enumerate(_chosen(dataset, len(turns))):
                if turns[count] in numbers:
                    self._write_sample(dataset, window, f"{dataset.name}-{count + 1}.webm", gallery)

    def _score(
        self, dataset: Windows, windows: Sequence[Window], raw: Sequence[np.ndarray | None], report: Report
    ) -> None:
        latents, actions = (tensor.to(self._device) for tensor in dataset.read(windows))
        pictures, prompt = self._decode(latents), self._prompt
        truth = pictures[:, prompt:]
        if isinstance(self._codec, Pixels):  # which lose nothing
            raw = list(to_bytes(pictures))
        draws = self._spec.evaluation.action_draws if self._spec.model.takes_actions else 0
        others = [self._random_actions(dataset, windows, draw) for draw in range(draws)]
        rollouts: dict[str, Tensor] = {}
        scores: list[dict[str, float]] = [{} for _ in windows]
        for suffix, source in self._copied.items():
            forced, copied = bool(suffix), pictures[:, source]
            predicted = rollouts[suffix] = self._predict(dataset, windows, latents, actions, forced)
            misled = [psnr(self._predict(dataset, windows, latents, other, forced), truth) for other in others]
            ours, baseline = psnr(predicted, truth), psnr(copied, truth)
            for score, values in {
                "psnr": ours,
                "ssim": ssim(predicted, truth),
                "delta_psnr": (ours - torch.stack(misled or [ours])).mean(0),
                "psnr_over_copy": ours - baseline,
                "copy_psnr": baseline,
                "copy_ssim": ssim(copied, truth),
            }.items():
                for own, value in zip(scores, values.tolist(), strict=True):
                    own[score + suffix] = value
        for n, (window, frames) in enumerate(zip(windows, raw, strict=True)):
            made = {suffix: rollout[n] for suffix, rollout in rollouts.items()}
            for score, value in (scores[n] | self._against_recording(frames, pictures[n], made)).items():
                for name in (score, f"{score}/{dataset.name}"):
                    report.add(name, value, example=window.id, file=window.episode.id)
            if report.wants_outputs:
                given = {"prompt": pictures[n, :prompt], "actions": actions[n], "frames": truth[n]}
                example = {"domain": dataset.name} | {key: one.numpy(force=True) for key, one in given.items()}
                example |= {} if frames is None else {"recording": np.array(frames[prompt:])}
                report.add_output(
                    example, {"frames": made[""].numpy(force=True)}, name=window.id, file=window.episode.id
                )

    def _against_recording(self, raw: np.ndarray | None, decoded: Tensor, made: dict[str, Tensor]) -> dict[str, float]:
        """Of one window. Where there are no raw frames, the perceptual distance makes do with the decoded ones."""
        real, after = (
            decoded if raw is None else torch.tensor(raw, device=self._device) / 255,
            slice(self._prompt, None),
        )
        scores: dict[str, Tensor] = {}
        if raw is not None:
            for suffix, source in self._copied.items():
                scores[f"raw_psnr{suffix}"] = psnr(made[suffix][None], real[None, after])
                scores[f"raw_ssim{suffix}"] = ssim(made[suffix][None], real[None, after])
                scores[f"raw_copy_psnr{suffix}"] = psnr(real[None, source], real[None, after])
            scores["codec_psnr"] = psnr(decoded[None, after], real[None, after])
        if self._encoder:
            seen = self._encoder.patches(real)
            for suffix, source in self._copied.items():
                patches = self._encoder.patches(made[suffix])
                scores[f"perceptual_distance{suffix}"] = perceptual_distance(patches, seen[after])
                scores[f"copy_perceptual_distance{suffix}"] = perceptual_distance(seen[source], seen[after])
        return {score: value.item() for score, value in scores.items()}

    @cached_property
    def _encoder(self) -> PictureEncoder | None:
        encoder = self._spec.perceptual_encoder
        return PictureEncoder(encoder, self._device) if encoder and not isinstance(self._codec, Undecoded) else None

    def _random_actions(self, dataset: Windows, windows: Sequence[Window], draw: int) -> Tensor:
        domain, frames = dataset.domain, self._spec.model.frames
        shape = (frames, domain.stride, domain.action_width)
        drawn = [generator("actions", window.id, draw).normal(domain.mean, domain.std, shape) for window in windows]
        return torch.tensor(np.stack(drawn), dtype=torch.float32, device=self._device).flatten(2)

    def _predict(
        self, dataset: Windows, windows: Sequence[Window], latents: Tensor, actions: Tensor, forced: bool
    ) -> Tensor:
        """A window meets the same noise under all actions, so `delta_psnr` is 0 for a model that ignores them."""
        draws = Draws([generator("rollout", window.id) for window in windows], self._device)
        prompt, truth, options = latents[:, : self._prompt], latents if forced else None, self._spec.model.sampling
        return self._decode(roll_out(self._model, prompt, actions, dataset.number, draws, options, truth, self._pulse))

    def _decode(self, latents: Tensor) -> Tensor:
        return self._codec.decode(latents.flatten(0, 1)).unflatten(0, latents.shape[:2])

    def _write_sample(self, dataset: Windows, window: Window, name: str, gallery: Gallery) -> None:
        latents, actions = (tensor.to(self._device) for tensor in dataset.read([window]))
        truth = self._decode(latents)[0]
        rollout = torch.cat([truth[: self._prompt], self._predict(dataset, [window], latents, actions, False)[0]])
        left, right = (enlarge(to_bytes(pictures), SAMPLE_HEIGHT) for pictures in (truth, rollout))
        divider = np.full((*left.shape[:2], 8, 3), 128, np.uint8)
        divider[self._prompt :] = (230, 80, 30)
        what = "latents" if isinstance(self._codec, Undecoded) else "frames"
        caption = f"{window.id}: true {what} on the left, the rollout on the right; the bar is grey during the prompt"
        write_video(gallery.sample(name, caption), np.concatenate([left, divider, right], 2), dataset.domain.frame_rate)
