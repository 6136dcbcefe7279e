"""Crops of long MP3 files. The format has no index, so without one of ours a seek reads all that comes before it."""

from __future__ import annotations

from contextlib import suppress
from typing import IO, NamedTuple

import av
import numpy as np

LONG_SECONDS = 300
SPACING = 512  # frames between two landmarks: 13 s at 44.1 kHz
LEAD_IN = 16  # frames, since each borrows bits from earlier ones


class Landmarks(NamedTuple):
    delay: int  # the encoder's samples before the sound
    frame: int  # samples in each
    offsets: list[int]  # of every SPACINGth frame, and then of the end


def survey(stream: IO[bytes], rate: int) -> Landmarks | None:
    """None if FFmpeg cannot follow the file."""
    stream.seek(0)
    with suppress(av.FFmpegError), av.open(stream, "r", format="mp3") as container:
        audio = container.streams.audio[0]
        spans = [(packet.pos or 0, packet.size) for packet in container.demux(audio) if packet.size]
        if spans and audio.time_base:
            offsets = [*(offset for offset, _ in spans[::SPACING]), sum(spans[-1])]
            return Landmarks(round((audio.start_time or 0) * audio.time_base * rate), _frame_samples(rate), offsets)
    return None


def _frame_samples(rate: int) -> int:
    return 1152 if rate >= 32_000 else 576


def decode(stream: IO[bytes], landmarks: Landmarks, channels: int, start: int, count: int) -> np.ndarray:
    """[count, channels] from the sample `start` on. A damaged frame is silent, as in a player."""
    delay, size, offsets = landmarks
    first, stop = max(0, (start + delay) // size - LEAD_IN), -(-(start + delay + count) // size)
    low, high = (offsets[min(mark, len(offsets) - 1)] for mark in (first // SPACING, stop // SPACING + 1))
    stream.seek(low)
    decoder = av.CodecContext.create("mp3float", "r")
    assert isinstance(decoder, av.AudioCodecContext)
    packets = [*decoder.parse(stream.read(high - low)), *decoder.parse(None)]
    samples = np.zeros((stop - first, size, channels), np.float32)
    for place, packet in zip(samples, packets[first % SPACING :], strict=False):
        with suppress(av.InvalidDataError, ValueError):
            place[:] = np.concatenate([frame.to_ndarray() for frame in decoder.decode(packet)], 1).T
    return samples.reshape(-1, channels)[start + delay - first * size :][:count]
