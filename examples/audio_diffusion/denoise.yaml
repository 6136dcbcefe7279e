# Stage 1: learn the music, half of it with hiss.
name: singularity
method: audio_diffusion
preset: small
data:
  train: data/train.csv
  validation: data/validation.csv
  denoise_on: both
model:
  depth: 2
  context_frames: 0
  text: {length: 0}
train: {steps: 1000, micro_batches: 2, micro_batch_size: 12}
resources: {processes_per_node: 2}
evaluation: {when: never}
