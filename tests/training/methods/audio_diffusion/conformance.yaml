run.yaml:
  data: {validation_share: 0.125}
  model: {width: 32, head_size: 16, depth: 1, infill_frames: 12}
  objective:
    augmentation: {semantic_thin: 0.3, semantic_replace: 0.1}
  train: {micro_batch_size: 3}
  samples: {scored: 2}
tune.yaml:
  objective:
    augmentation: {semantic_thin: 0.3, semantic_replace: 0.1, mean_input: 0.3}
  train: {micro_batch_size: 2}
  samples: {scored: 2}
