task: matching
data:
  data_path: /data
  val_path: /data
  val_share: 0.2
  max_val_samples: 7
  batch_size: 4
  val_batch_size: 2
  num_workers: 0
  seed: 0
  names: []
  val_names: []
  test_names: []
  search: 40
  template: 28
  max_shift: null
  val_max_shift: null
  samples: 12
  sar_bands: []
  optical_bands: []
  sar_decibels: null
  sar_range: null
  optical_range: null
  cache_mb: 1024
train:
  optimizer: muon
  base_lr: 0.004
  momentum: 0.9
  beta2: 0.99
  weight_decay: 0.05
  schedule: polynomial
  schedule_by: step
  warmup_lr: 1.0e-06
  warmup_epochs: 0.2
  min_lr: 0.0
  decay_epochs: []
  decay_factor: 0.1
  save_path: /data
  init_from: null
  epochs: null
  max_steps: 20
  max_minutes: null
  optimizers: {}
  loss_weights:
    cross_entropy: 1.0
    mse: 0.0
    sparsity: 0.0
  clip_grad: 1.0
  accumulate: 1
  precision: fp32
  compile: false
  cuda_graphs: false
  deterministic: false
  autotune: false
  sync_norm: false
  max_skipped_steps: 10
  validation: regular
  val_interval: 1
  val_steps: null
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
  name: correlation
  widths:
  - 24
  - 48
  kernels:
  - 5
  - 3
  pools:
  - 2
  - 2
  padded: true
  reduction:
  - 48
  - 24
log:
  exp_name: matching
  suffix: ''
  images: 0
  histogram_every: null
augment:
  flip: true
  turn: true
  rotate: true
  scale: 0.3
  mix_bands: 0.5
  noise: 0.2
score:
  within: 2.0
output:
  spacing: null
  min_score: 0.0
  goodness: []
  fusion: mean
  min_goodness: 0.5
  outliers: null
  min_inlier: 0.5
