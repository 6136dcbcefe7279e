name: digits
method: tts
preset: mimi_tiny
data:
  train: data/train.jsonl
  validation: data/validation.jsonl
model: {xvec_drop_rate: 1}  # there is only one voice
train: {steps: 700}
evaluation: {utterances: 60, recognizer: openai/whisper-base, language: en, numbers: digits}
