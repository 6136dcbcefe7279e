name: original-loss
method: composer
data: {train: ../composer/data/games, validation_share: 0.3}
train: {steps: 150, micro_batches: 2, validation_batches: 4}
samples: {count: 0, scored: 0, reference_files: 1}
