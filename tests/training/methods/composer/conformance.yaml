run.yaml:
  data:
    packing: true
    cut: crops
    max_tokens: 80
    max_examples: 100  # so that the run crosses the end of an epoch
    augment: {transpose: 6, velocity_jitter: 2, tempo_stretch: 0.2, captioned: true}
  model: {width: 32, dropout: 0.1, sequence_length: 160}
  objective: {prompt_dropout: 0.3}
  train: {micro_batch_size: 2}
  samples: {scored: 2, reference_files: 20}
