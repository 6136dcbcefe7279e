# Stage 2: prefer the clean side. Submit it with --set init_from=REF.
name: singularity-tuned
method: audio_diffusion
preset: small
data:
  train: data/train.csv
  validation: data/validation.csv
objective: {loss: ipo, beta: 5, anchor: 1}
optimizer: {lr: 1e-4, warmup_steps: 20}
train: {steps: 200, micro_batches: 2, micro_batch_size: 8, validate_every: 50, validation_batches: 8}
resources: {processes_per_node: 2}
evaluation: {when: never}
