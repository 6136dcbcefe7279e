# The small preset, cut down to a few minutes on two cores, on the music of OpenTTD and Simutrans.
name: game-music
method: composer
preset: small
data:
  train: data/games
  validation_share: 0.25
model:
  layers: 3
optimizer:
  warmup_steps: 40
train:
  steps: 600
  micro_batch_size: 1
  validate_every: 200
  validation_batches: 40
resources:
  processes_per_node: 2
