"""The word error rate of a checkpoint, on the held-out prompts."""

from pathlib import Path

import jiwer
import torch
from speech import read_clips
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from dalsegno import job

processor = WhisperProcessor.from_pretrained(job.params["model"])
model = WhisperForConditionalGeneration.from_pretrained(job.restore()).eval()
manifest = Path(job.data["evaluation"])
clips = read_clips(manifest, processor)

for start in range(0, len(clips), 16):
    batch = clips[start : start + 16]
    features = torch.stack([clip["features"] for clip in batch])
    tokens = model.generate(features, language="english", task="transcribe", max_new_tokens=24)
    for clip, heard in zip(batch, processor.batch_decode(tokens, skip_special_tokens=True), strict=True):
        truth, guess = (processor.tokenizer.normalize(text) for text in (clip["text"], heard))
        if words := len(truth.split()):
            # Weighted by its words, the mean over clips is the rate of the whole set.
            job.score(clip["audio"], "wer", jiwer.wer(truth, guess), weight=words)
    job.sample(0, manifest.parent / batch[-1]["audio"], caption=f"heard as: {heard.strip()}")
