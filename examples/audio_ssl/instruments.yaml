# An encoder learns from 44 pieces without labels. A probe then learns the instruments from 480 labelled phrases.
name: instrument-encoder
method: audio_ssl
preset: tiny
data:
  train: data/instruments/phrases.csv
  probes: {instrument: class, pitch: number}
  max_probe_examples: 480
model: {width: 128, heads: 4, clip_frames: 200, patch_frames: 8, patch_mels: 32}
objective: {momentum: 0.99, final_momentum: 0.999}
optimizer: {warmup_steps: 50, final_weight_decay: null}
train: {steps: 1000, micro_batches: 2, micro_batch_size: 8, log_every: 10, validate_every: null}
checkpoint: {every_steps: null, at_start: true}
