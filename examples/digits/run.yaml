name: digits
method: tts
preset: mimi_tiny
data:
  train: data/train.jsonl
  validation: data/validation.jsonl
model: {xvec_drop_rate: 1}  # there is one voice
evaluation: {recognizer: openai/whisper-base, language: en}
