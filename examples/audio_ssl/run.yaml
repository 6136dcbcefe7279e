# The tiny encoder on an hour of real music. `run.py` fetches the tracks, submits this and prints the scores.
name: singularity-encoder
method: audio_ssl
preset: tiny
data:
  train: data/usr/share/games/singularity/music
  validation_share: 0.375 # 6 of the 16 tracks
objective: {momentum: 0.996, final_momentum: 0.999}
optimizer: {warmup_steps: 100}
train: {steps: 2000, micro_batch_size: 4, validate_every: 250}
checkpoint: {every_steps: 500, at_start: true}
resources: {processes_per_node: 2}
