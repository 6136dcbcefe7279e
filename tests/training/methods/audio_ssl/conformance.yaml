run.yaml:
  model: {drop_path: 0.2, layer_scale: 0.5}
  train: {micro_batch_size: 3}
