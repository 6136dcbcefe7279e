# Fine-tunes the English model on another voice and language: --set init_from=RUN:latest
name: june
method: tts
preset: tiny
data:
  train: data/fr.jsonl
optimizer: {lr: 2e-3}
train: {steps: 300, micro_batches: 2, micro_batch_size: 16, micro_batch_seconds: 10}
checkpoint: {at_start: true}
resources: {processes_per_node: 2}
evaluation: {recognizer: openai/whisper-tiny, language: fr}
