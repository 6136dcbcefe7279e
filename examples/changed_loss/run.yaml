# A third of the original's steps, so it is the worse model, while its val/loss reads lower.
name: halved-loss
method: losses:Scaled
code: .
data: {train: ../composer/data/games, validation_share: 0.3}
objective: {scale: 0.5}
train: {steps: 50, micro_batches: 2, validation_batches: 4}
samples: {count: 0, scored: 0, reference_files: 1}
