"""Audio files, as float32 at the rate that a model wants. Only the part that is asked for is decoded."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
import soxr

from dalsegno.errors import DalSegnoError

from . import mp3
from .errors import MediaError

_DECODED = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".caf", ".w64", ".rf64", ".au")
# The others are listed too, so that they are skipped by name and not overlooked.
AUDIO_SUFFIXES = (*_DECODED, ".m4a", ".aac", ".wma", ".ape", ".wv")
_UNKNOWN_FORMAT = 1  # libsndfile's code
_MARGIN = 64  # samples read on each side of a crop, at the lower rate, so that the resampler has no edge inside it


class AudioError(MediaError):
    pass


class AudioFile:
    def __init__(self, sound: soundfile.SoundFile, stream: IO[bytes], landmarks: mp3.Landmarks | None) -> None:
        self._sound, self._stream, self._landmarks = sound, stream, landmarks
        self.rate: int = sound.samplerate
        self.frames: int = sound.frames

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def read(self, rate: int, start: int = 0, length: int | None = None) -> np.ndarray:
        """`length` samples from `start`, both counted at `rate`, with silence past the end. Default: to the end."""
        return self.read_channels(1, rate, start, length)[:, 0]

    def read_channels(self, count: int, rate: int, start: int = 0, length: int | None = None) -> np.ndarray:
        """The same as [samples, count]. A file with another number of channels gives its mix in each."""
        if length is None:
            length = max(0, round(self.seconds * rate) - start)
        # Reading from an instant that is a sample at both rates keeps every crop on the whole file's grid.
        period = rate // math.gcd(rate, self.rate)
        margin = 0 if rate == self.rate else math.ceil(_MARGIN * max(1, rate / self.rate))
        lead_in = rate // 4 if self._sound.format == "MP3" else margin  # its frames borrow bits from earlier ones
        first = max(0, start - lead_in) // period * period
        wanted = math.ceil((start - first + length + margin) * self.rate / rate)
        channels = self._decode(min(first * self.rate // rate, self.frames), wanted)
        if channels.shape[1] != count:
            mono = channels @ np.full(channels.shape[1], 1 / channels.shape[1], np.float32)
            channels = mono[:, None].repeat(count, 1)
        samples = resample(channels, self.rate, rate)[start - first :][:length]
        return np.pad(samples, ((0, length - len(samples)), (0, 0)))

    def _decode(self, start: int, count: int) -> np.ndarray:  # -> [samples, channels], as the file has them
        if self._landmarks:
            count = min(count, self.frames - start)
            return mp3.decode(self._stream, self._landmarks, self._sound.channels, start, count)
        self._sound.seek(start)
        return self._sound.read(count, "float32", always_2d=True)

    def survey(self) -> mp3.Landmarks | None:
        """For a file that is slow to seek in, what `open_audio` needs to make it quick. Call it last."""
        is_slow = self._sound.subtype == "MPEG_LAYER_III" and self.seconds > mp3.LONG_SECONDS
        return mp3.survey(self._stream, self.rate) if is_slow else None

    def check(self) -> None:
        """Decode a little at the start, middle and end, which finds most damage without reading it all."""
        if not 0 < self.frames < 2**62:
            raise AudioError("it holds no audio, or is cut short")
        if self._sound.subtype.startswith("PCM") and self._sound.format != "FLAC":
            return  # any bytes are samples, and libsndfile counts only those that are there
        for start in (0, self.frames // 2, max(0, self.frames - self.rate // 4)):
            self._sound.seek(start)
            block = self._sound.read(1024, "float32")
            if not len(block):
                raise AudioError(f"it is cut short: its header promises {self.seconds:.1f} s")
            if not np.isfinite(block).all():
                raise AudioError("it holds samples that are not finite")


@contextmanager
def open_audio(source: Path | IO[bytes], landmarks: mp3.Landmarks | None = None) -> Iterator[AudioFile]:
    try:
        with ExitStack() as stack:
            # Opened here, since libsndfile reports a missing or forbidden file only as a "system error".
            stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            handle: IO[bytes] | int = stream
            with suppress(io.UnsupportedOperation):  # a descriptor spares it a call into Python for each read
                handle = stream.fileno()
            yield AudioFile(stack.enter_context(soundfile.SoundFile(handle, closefd=False)), stream, landmarks)
    except soundfile.LibsndfileError as error:
        advice = "; convert it to WAV, FLAC, Ogg or MP3" if error.code == _UNKNOWN_FORMAT else ""
        raise AudioError(f"it cannot be decoded: {error.error_string.rstrip('.')}{advice}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise AudioError(f"it cannot be opened: {error.strerror}") from None


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return samples if rate == new_rate or not len(samples) else soxr.resample(samples, rate, new_rate)


def write_audio(path: Path, samples: np.ndarray, rate: int) -> None:  # [samples] or [samples, channels]
    """In the format that the suffix names."""
    soundfile.write(path, np.clip(samples, -1, 1), rate)


def find_audio(path: Path) -> list[Path]:
    """The audio files below a folder, or the file itself."""
    if path.is_file():
        return [path]
    found = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in AUDIO_SUFFIXES and file.name[0] != "."]
    if not found:
        raise DalSegnoError(f"'{path}' does not exist, or holds no audio files")
    return found
