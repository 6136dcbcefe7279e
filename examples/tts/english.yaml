# The smallest size, from scratch, on one English voice. The prompts are telephone audio, hence 8 kHz.
name: allison
method: tts
preset: tiny
data:
  train: data/en.jsonl
model: {sample_rate: 8000, hop: 200, latent_dim: 32}
train: {steps: 900, micro_batches: 2, micro_batch_size: 16, micro_batch_seconds: 10, validate_every: 300}
checkpoint: {every_steps: 300}
resources: {processes_per_node: 2}
evaluation: {recognizer: openai/whisper-tiny, language: en}
