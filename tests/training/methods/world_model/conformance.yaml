run.yaml:
  model: {dropout: 0.1, predict_actions: true, sampling: {rounds: 2, temperature: 0.5}}
  objective: {noise_draws: 2}
  train: {micro_batch_size: 2}
  evaluation: {windows: 24, action_draws: 1}
