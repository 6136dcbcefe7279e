"""Video files, as RGB bytes of the size that a model wants."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import av
import numpy as np
import torch
from torch.nn.functional import interpolate

from .errors import MediaError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".mts", ".ogv", ".wmv")
# FFmpeg goes by content, and would otherwise follow a playlist named like a video to other files and hosts.
_CONTAINERS = "mov,matroska,avi,gif,mpeg,mpegvideo,mpegts,ogg,asf,png_pipe,jpeg_pipe,image2"
_CLOCK = 0.001  # seconds, to which Matroska rounds its times
# Encoder, pixel format and options. Browsers play the first two, and the third loses nothing.
ENCODINGS = {
    ".mp4": ("libx264", "yuv420p", {"crf": "14"}),
    ".webm": ("libvpx-vp9", "yuv420p", {"crf": "18", "b": "0", "deadline": "realtime", "cpu-used": "5"}),
    ".mkv": ("ffv1", "bgr0", {}),
}


class VideoError(MediaError):
    pass


class Video(NamedTuple):
    frames: np.ndarray  # [frames, height, width, 3] bytes
    rate: float  # frames a second


def fit_frame(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The largest centre crop of the proportions of `size` (height, width), scaled to it."""
    scale = min(have / want for have, want in zip(frame.shape, size, strict=False))
    height, width = (max(1, round(side * scale)) for side in size)
    top, left = (frame.shape[0] - height) // 2, (frame.shape[1] - width) // 2
    crop = torch.from_numpy(frame[top : top + height, left : left + width].copy()).permute(2, 0, 1)
    return interpolate(crop[None], size, mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()


class VideoReader:
    """Frames that are upright and fitted to `size`, each recorded one once. A PNG or JPEG is a video of one frame."""

    def __init__(self, source: Path | IO[bytes], size: tuple[int, int]) -> None:
        self._source, self._size = source, size
        self._stated_rate = 1.0
        self._times: list[float] = []

    def __iter__(self) -> Iterator[np.ndarray]:
        is_empty = True
        try:
            with av.open(self._source, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
                if not container.streams.video:
                    raise VideoError("it has no video stream")
                stream = container.streams.video[0]
                self._stated_rate = float(stream.guessed_rate or stream.average_rate or 1)
                for frame in container.decode(stream):
                    is_empty = False
                    if frame.pts is not None:
                        self._times.append(frame.time)
                    yield fit_frame(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)), self._size)
        except av.FFmpegError as error:
            raise VideoError(f"it cannot be read as a video ({error.strerror})") from None
        if is_empty:
            raise VideoError("it has no frames")

    @property
    def gaps(self) -> np.ndarray:
        """The seconds between the frames that have been read."""
        return np.diff(np.unique(self._times))

    @property
    def rate(self) -> float:
        """That of most frames. What a file of variable rate states may be that of its clock, or of its first few."""
        if not len(gaps := self.gaps):
            return self._stated_rate
        usual = float(np.quantile(gaps, 0.5, method="lower"))
        return self._stated_rate if abs(usual - 1 / self._stated_rate) <= _CLOCK + 0.02 * usual else 1 / usual

    @property
    def is_uneven(self) -> bool:
        return bool((np.abs(self.gaps - 1 / self.rate) > _CLOCK + 0.25 / self.rate).any())


def read_video(source: Path | IO[bytes], size: tuple[int, int], limit: int | None = None) -> Video:
    """The first `limit` frames."""
    reader = VideoReader(source, size)
    return Video(np.stack(list(islice(reader, limit))), reader.rate)


def enlarge(frames: np.ndarray, height: int) -> np.ndarray:
    """Repeat each pixel until the frames are at least this high, so that small ones stay sharp in a player."""
    times = -(-height // frames.shape[1])
    return frames.repeat(times, 1).repeat(times, 2)


def write_video(path: Path, frames: np.ndarray, rate: float) -> None:
    """The suffix picks one of ENCODINGS."""
    encoder, pixel_format, options = ENCODINGS[path.suffix.lower()]
    if pixel_format == "yuv420p":  # which stores colour for pairs of rows and columns
        frames = np.pad(frames, ((0, 0), (0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)), "edge")
    index_first = {"movflags": "+faststart"} if path.suffix.lower() == ".mp4" else {}
    with av.open(str(path), "w", container_options=index_first) as container:
        stream = container.add_stream(encoder, Fraction(rate).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = frames.shape[1], frames.shape[2], pixel_format
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())
