name: gymnasium-world
method: world_model
preset: small
data:
  train: data/mixture.yaml
  stride: 1
checkpoint: {at_start: true}
resources: {processes_per_node: 2}
