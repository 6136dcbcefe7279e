name: language-tagger
method: tagger:Tagger
code: .
data: {train: data}
optimizer: {lr: 5e-3, warmup_steps: 20}
train: {steps: 400, micro_batches: 2, micro_batch_size: 16}
checkpoint: {every_steps: 50}
resources: {processes_per_node: 2}
