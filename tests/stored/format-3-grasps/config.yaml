task: grasps
data:
  data_path: /data
  val_path: /data
  val_share: 0.2
  max_val_samples: 64
  batch_size: 4
  val_batch_size: 2
  num_workers: 0
  seed: 0
  mesh_path: null
  assignments: null
  val_objects: []
  points: 128
  scale: null
  min_epoch_samples: 12
train:
  optimizer: muon
  base_lr: 0.002
  momentum: 0.9
  beta2: 0.99
  weight_decay: 0.05
  schedule: cosine
  schedule_by: step
  warmup_lr: 1.0e-06
  warmup_epochs: 1.0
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
    translation: 10.0
    joints: 10.0
    rotation: 10.0
    chamfer: 1.0
    self_penetration: 10.0
    penetration: 1000.0
    distance: 0.0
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
  val_interval: 5
  val_steps: null
  metrics:
  - penetration
  - diversity
  monitor: null
  save_val: false
  patience: null
  stop_monitor: null
  checkpoint_every: 1000
  checkpoint_minutes: 5.0
  keep_last: 2
  keep_best: 1
model:
  name: grasp_transformer
  centres:
  - 16
  - 8
  neighbours:
  - 8
  - 4
  levels:
  - - 16
  - - 32
  feature_widths: []
  width: 32
  queries: 8
  layers: 1
  norm: layer
  dropout: 0.0
  head_dropout: 0.0
  rotation: rotation_6d
  reach: 0.3
log:
  exp_name: grasps
  suffix: ''
  images: 0
  histogram_every: null
hand:
  file: null
  contact_points: null
  key_points: null
  surface_points: 64
matcher:
  translation: 2.0
  joints: 1.0
  rotation: 2.0
stages:
  dynamic: 15.0
  static: 5.0
  penetration: 5.0
