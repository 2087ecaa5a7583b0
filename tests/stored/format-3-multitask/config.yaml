task: multitask
data:
  data_path: /data
  val_path: /data
  val_share: 0.2
  max_val_samples: 200
  batch_size: 2
  val_batch_size: 2
  num_workers: 0
  seed: 0
  maps: []
  classes: null
  ignore_values: []
  depth_scale: null
  zoom: 1.0
  crop:
  - 64
  - 64
  cache_mb: 1024
train:
  optimizer: adamw
  base_lr: 0.001
  momentum: 0.9
  beta2: 0.99
  weight_decay: 0.05
  schedule: polynomial
  schedule_by: step
  warmup_lr: 1.0e-06
  warmup_epochs: 2.0
  min_lr: 0.0
  decay_epochs: []
  decay_factor: 0.1
  save_path: /data
  init_from: null
  epochs: null
  max_steps: 20
  max_minutes: null
  optimizers:
    new:
      parts:
      - decoders
      - heads
      base_lr: 0.005
  loss_weights:
    semseg: 1.0
    human_parts: 2.0
    sal: 5.0
    normals: 10.0
    edge: 50.0
    depth: 1.0
  clip_grad: 1.0
  accumulate: 1
  precision: fp32
  compile: false
  cuda_graphs: false
  deterministic: false
  autotune: false
  sync_norm: true
  max_skipped_steps: 10
  validation: regular
  val_interval: 1
  val_steps: 250
  metrics: null
  monitor: null
  save_val: false
  patience: null
  stop_monitor: null
  checkpoint_every: 1000
  checkpoint_minutes: 5.0
  keep_last: 2
  keep_best: 1
model:
  name: multi_decoder
  backbone: test_resnet
  pretrained: false
  backbone_weights: null
  conditioning: prompts
  decoder: fusion
  head: base
  width: 16
  prompts: 10
  down_ratio: 4
  reduction_ratio: 2
  swin_width: null
  swin_depths: null
log:
  exp_name: multitask
  suffix: ''
  images: 0
  histogram_every: null
augment:
  scale:
  - 0.7
  - 1.5
  mirror: true
  colour: 0.2
  max_class_share: 0.75
loss:
  class_balance: 0.5
  edge_weight: 0.8
score:
  edge_reach: 0.0075
  edge_thresholds: 3
