# The CPU size, from scratch, on one English voice. The prompts are telephone audio, hence 8 kHz.
name: allison
method: tts
preset: small
data:
  train: data/en.jsonl
model: {sample_rate: 8000, hop: 160, latent_dim: 40}
train: {steps: 1200, micro_batches: 2, validate_every: 200}
checkpoint: {every_steps: 400}
resources: {processes_per_node: 2}
evaluation: {recognizer: openai/whisper-tiny, language: en, utterances: 24}
