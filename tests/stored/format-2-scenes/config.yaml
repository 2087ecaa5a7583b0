task: scenes
data:
  data_path: /data/format-2-scenes/data
  val_path: /data/format-2-scenes/data
  val_share: 0.2
  max_val_samples: 500
  batch_size: 2
  val_batch_size: 32
  num_workers: 0
  seed: 0
  classes: 150
  predicates: 50
  image_size: 128
train:
  save_path: /data/format-2-scenes
  epochs: null
  max_steps: 300
  max_minutes: null
  optimizer: muon
  base_lr: 0.015
  warmup_lr: 1.0e-06
  warmup_epochs: 20.0
  weight_decay: 0.1
  clip_grad: 1.0
  accumulate: 1
  precision: fp32
  compile: false
  cuda_graphs: false
  deterministic: false
  max_skipped_steps: 10
  val_interval: 1000
  save_val: false
  patience: null
  checkpoint_every: 1000
  checkpoint_minutes: 5.0
  keep_last: 2
  keep_best: 1
model:
  name: scene_graph
  widths:
  - 12
  - 12
  blocks:
  - 1
  - 1
  norm: batch
  stride: 8
  backbone: null
  backbone_weights: null
  queries: 12
  token_width: 8
  layers: 1
log:
  exp_name: scenes
augment:
  mirror: false
  scale: 0.0
  contrast: 0.2
loss:
  heat: 1.0
  cell_box: 2.0
  box: 2.0
  score: 1.0
  edge: 1.0
output:
  node_score: 0.3
  edge_score: 0.3
