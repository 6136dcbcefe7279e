name: gymnasium-world
method: world_model
preset: tiny
data:
  train: data/mixture.yaml
  stride: 1
model: {image_size: [24, 24], pixel_block: 6, head_width: 96}
train: {steps: 3000}
checkpoint: {at_start: true}
resources: {processes_per_node: 2}
evaluation: {windows: 200, action_draws: 5}
