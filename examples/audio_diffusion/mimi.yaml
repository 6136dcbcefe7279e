# Real music through Mimi, with no conditions. `through_mimi.py` lists the passages and submits this.
name: singularity-mimi
method: audio_diffusion
preset: mimi_small
data:
  train: data/passages-train.csv
  validation: data/passages-validation.csv
model:
  context_frames: 0
  text: {length: 0}
train: {steps: 1000, micro_batches: 1, micro_batch_size: 16, validation_batches: 3}
checkpoint: {at_start: true}
samples: {count: 4, scored: 80, steps: 128}
evaluation:
  when: never
  scorers: [{score: frechet_audio_distance, encoder: openai/whisper-tiny}]
