name: whisper-prompts
method: script
code: .
script:
  entry: train.py
  params: {model: openai/whisper-tiny, steps: 120, lr: 1e-4}
data: {train: data/train.jsonl}
evaluation:
  entry: eval.py
  data: data/test.jsonl
  scores: {wer: lowest}
  gate:
    - {score: wer, max: 0.3}
