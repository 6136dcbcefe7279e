# Fine-tunes the English model on another voice and language: --set init_from=RUN:latest
name: june
method: tts
preset: small
data:
  train: data/fr.jsonl
optimizer: {lr: 1e-3, warmup_steps: 20}
train: {steps: 400, micro_batches: 2, validate_every: 100}
checkpoint: {at_start: true}
resources: {processes_per_node: 2}
evaluation: {recognizer: openai/whisper-tiny, language: fr, utterances: 24}
