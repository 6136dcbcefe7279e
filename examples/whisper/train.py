"""Fine-tunes Whisper's encoder on short telephone prompts, with transformers' Trainer."""

from pathlib import Path
from typing import Any

import torch
from speech import SECONDS, read_clips
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer, TrainingArguments, WhisperForConditionalGeneration, WhisperProcessor

from dalsegno import job
from dalsegno.job.transformers import JobCallback

processor = WhisperProcessor.from_pretrained(job.params["model"], language="english", task="transcribe")
model = WhisperForConditionalGeneration.from_pretrained(job.params["model"])
model.model.decoder.requires_grad_(False)

positions = model.config.max_source_positions = SECONDS * 50
encoder = model.model.encoder
encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions].clone())


def collate(clips: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    # The model puts the first token back when it shifts the labels.
    labels = [torch.tensor(processor.tokenizer(f" {clip['text']}").input_ids[1:]) for clip in clips]
    return {
        "input_features": torch.stack([clip["features"] for clip in clips]),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


arguments = TrainingArguments(
    output_dir="out",
    max_steps=job.params["steps"],
    learning_rate=job.params["lr"],
    warmup_steps=10,
    per_device_train_batch_size=8,
    logging_steps=5,
    save_steps=50,
    save_total_limit=1,
    remove_unused_columns=False,
    disable_tqdm=True,
)
trainer = Trainer(
    model,
    arguments,
    data_collator=collate,
    train_dataset=read_clips(Path(job.data["train"]), processor),
    processing_class=processor,
    callbacks=[JobCallback()],
)
trainer.train(resume_from_checkpoint=job.restore())
