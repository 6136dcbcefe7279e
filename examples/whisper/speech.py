"""What training and evaluation share: the clips, as Whisper takes them."""

import json
from pathlib import Path
from typing import Any

import soundfile
import soxr
from transformers import WhisperProcessor

RATE = 16_000
SECONDS = 3  # in place of Whisper's 30, which would make the encoder ten times the work


def read_clips(manifest: Path, processor: WhisperProcessor) -> list[dict[str, Any]]:
    clips = [json.loads(line) for line in manifest.read_text().splitlines()]
    for clip in clips:
        sound, rate = soundfile.read(manifest.parent / clip["audio"], dtype="float32")
        sound = soxr.resample(sound, rate, RATE)
        features = processor.feature_extractor(
            sound, sampling_rate=RATE, max_length=SECONDS * RATE, return_tensors="pt"
        )
        clip["features"] = features.input_features[0]  # [mels, frames]
    return clips
