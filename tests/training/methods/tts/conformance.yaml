run.yaml:
  model:
    cfg_droprate: 0.3
    xvec_drop_rate: 0.3
    fm_sigma: 0.01
    llm: {width: 32, depth: 1}
    patch_encoder: {width: 16}
    flow_head: {width: 32, depth: 1}
  # The budget binds, so micro-batches differ in clips and in patches.
  train: {micro_batch_seconds: 3.5, sorting_pool: 10, freeze: [embeddings]}
  evaluation: {utterances: 2}
