# The tiny preset on generated tunes, with their captions read by a real T5.
name: captioned-tunes
method: composer
preset: tiny
data:
  train: data/tunes/captions.jsonl
model:
  target: text
  text_encoder: google-t5/t5-small
samples:
  scored: 40
resources:
  processes_per_node: 2
