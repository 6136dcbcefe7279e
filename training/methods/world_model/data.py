"""A domain's windows: a few frames, a stride apart, and all the actions between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.datasets import Dataset, Slot, Taken, outline
from .episodes import Episode, stride_of, window_starts
from .layout import Layout
from .objective import Batch, draw_hidden_actions, draw_mask, draw_noising, scored_patches
from .spec import Spec


class Window(NamedTuple):
    episode: Episode
    start: int
    stride: int  # the domain's, unless the model takes no actions

    @property
    def id(self) -> str:
        return f"{self.episode.id}@{self.start}"


class Windows(Dataset[Batch]):
    """Without overlap, `stride` windows interleave, and the next such group begins where they end."""

    def __init__(self, spec: Spec, layout: Layout, name: str, episodes: Sequence[Episode], training: bool) -> None:
        super().__init__(name, None, spec.train.micro_batch_size)
        self.number = layout.names.index(name)
        self.domain = layout.domains[self.number]
        self._spec, self._layout, self._episodes = spec, layout, episodes
        frames, fixed = spec.model.frames, self.domain.stride if spec.model.takes_actions else spec.data.stride
        strides = [stride_of(episode.facts.hz, fixed) for episode in episodes]
        self._strides = np.array(strides)
        self._periods = self._strides * (1 if training and spec.data.overlap else frames)
        starts = np.array([window_starts(e.facts, frames, stride) for e, stride in zip(episodes, strides, strict=True)])
        self.short_episodes = [episode for episode, count in zip(episodes, starts, strict=True) if not count]
        self._firsts = np.append(
            0, np.cumsum(starts // self._periods * strides + np.minimum(starts % self._periods, strides))
        )
        self._all = int(self._firsts[-1])
        self._length = min(self._all, self.batch_size) if training and spec.data.overfit_one_batch else self._all

    def __len__(self) -> int:
        return self._length

    def window(self, item: int) -> Window:
        item = item * self._all // self._length  # the few that are overfitted are spread over the episodes
        number = int(np.searchsorted(self._firsts, item, "right")) - 1
        group, offset = divmod(item - int(self._firsts[number]), stride := int(self._strides[number]))
        return Window(self._episodes[number], group * int(self._periods[number]) + offset, stride)

    def read(self, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
        """Latents [windows, frames, height, width, channels], and raw actions [windows, frames, stride * width]."""
        frames, stride = self._spec.model.frames, self.domain.stride
        latents = torch.from_numpy(np.stack([one.episode.latents(one.start, frames, one.stride) for one in windows]))
        if self._layout.pixels:
            latents = self._layout.pixels.standardise(latents)
        else:
            latents = self._layout.scaling.from_default(latents)
        actions = np.zeros((len(windows), frames * stride, self.domain.action_width), np.float32)
        for row, (episode, start, own_stride) in zip(actions, windows, strict=True):
            if (episode.facts.action_width, own_stride) == (self.domain.action_width, stride):  # always, if they count
                row[:] = episode.actions(start, frames * stride)
        return latents.contiguous(), torch.from_numpy(actions).view(len(windows), frames, self.domain.chunk_width)

    def read_raw(self, windows: Sequence[Window], pulse: Callable[[], None]) -> list[np.ndarray | None]:
        """The recorded frames of those that have any, as bytes [frames, rows, columns, 3] in a temporary file.

        Each episode is decoded once, however many of the windows lie in it.
        """
        (height, width), count = self._spec.model.image_size, self._spec.model.frames
        wanted: dict[Episode, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
        for row, (episode, start, stride) in enumerate(windows):
            for place in range(count if episode.is_filmed else 0):
                wanted[episode][start + place * stride].append((row, place))
        with TemporaryFile() as file:
            raw = np.memmap(file, np.uint8, "w+", shape=(len(windows), count, height, width, 3))
        for episode, places in wanted.items():
            for number, frame in enumerate(episode.raw_frames((height, width), max(places) + 1)):
                for row, place in places.get(number, ()):
                    raw[row, place] = frame
                pulse()
        return [frames if window.episode.is_filmed else None for frames, window in zip(raw, windows, strict=True)]

    def load(self, items: Sequence[int], slot: Slot) -> Batch:
        model, objective, rng = self._spec.model, self._spec.objective, slot.rng
        windows = [self.window(item) for item in items]
        latents, actions = self.read(windows)
        mask = draw_mask(rng, latents.shape[:-1], model.prompt_frames, objective)
        if slot.taken is not None:
            slot.taken.extend(map(self._taken, windows, latents, actions, mask))
        scored, values = scored_patches(mask, model.patch), self._layout.shape.patch_values(model.patch)
        batch = Batch(self.number, latents, actions, mask, draw_noising(rng, scored, values, objective.noise_draws))
        if not model.predict_actions:
            return batch
        hidden = draw_hidden_actions(rng, len(items), model.frames)
        noising = draw_noising(rng, hidden, self.domain.chunk_width, objective.noise_draws)
        return batch._replace(hidden_actions=hidden, action_noising=noising)

    def _taken(self, window: Window, latents: Tensor, actions: Tensor, mask: Tensor) -> Taken:
        """The offset counts from the start of the file, which may hold other episodes too."""
        episode, stride = window.episode, window.stride

        def decoded() -> str:
            acted = f"actions {outline(actions.numpy())}" if actions.numel() else "no actions"
            shown = f"latents {outline(latents.numpy())}; {acted}"
            return f"{shown}; stride {stride}; {mask.float().mean():.0%} masked"

        span = episode.facts.start + window.start, (len(latents) - 1) * stride + 1
        return Taken(episode.id, episode.uri, *span, "frames", decoded)
