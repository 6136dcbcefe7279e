# What mimi.yaml is held against: the same blocks, music, steps and tokens a step, on log-mel frames in patches of four.
name: singularity-log-mel
method: audio_diffusion
preset: small
data:
  train: data/passages-train.csv
  validation: data/passages-validation.csv
model:
  width: 192
  frames: 256
  patch_frames: 4
  codec: {hop: 160, n_fft: 512}
  context_frames: 0
  text: {length: 0}
train: {steps: 1000, micro_batches: 1, micro_batch_size: 8, validation_batches: 3}
samples: {count: 4, scored: 80, steps: 128}
evaluation:
  when: never
  scorers: [{score: frechet_audio_distance, encoder: openai/whisper-tiny}]
