task: afm
data:
  data_path: /data/stacks.h5
  val_path: /data/stacks.h5
  val_share: 0.2
  max_val_samples: 128
  batch_size: 4
  val_batch_size: 2
  num_workers: 0
  seed: 0
  element_groups:
  - - H
  - - C
  - - N
  - - O
  - - F
  ignore_elements: []
  bond_radii: {}
  depth_cut: 0.8
  depth_margin: 0.7
  pixel_size: null
  origin:
  - 0.0
  - 0.0
  z_step: null
  order: null
  axes: null
  scan_pass: null
  tip: 0
  model_pixel_size: null
  model_slices: null
  cache_mb: 1024
train:
  optimizer: muon
  base_lr: 0.006
  momentum: 0.9
  beta2: 0.99
  weight_decay: 0.25
  schedule: polynomial
  schedule_by: step
  warmup_lr: 1.0e-06
  warmup_epochs: 1.0
  min_lr: 0.0
  decay_epochs: []
  decay_factor: 0.1
  save_path: /data
  init_from: null
  epochs: null
  max_steps: 400
  max_minutes: null
  optimizers: {}
  loss_weights: {}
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
  val_interval: 400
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
  name: propose_refine
  widths:
  - 12
  - 20
  blocks:
  - 0
  - 0
  norm: batch
  cell_size: 0.5
  queries: 12
  token_width: 20
  layers: 1
  sight: 8.0
  min_distance: 0.7
log:
  exp_name: afm
  suffix: ''
  images: 0
  histogram_every: null
augment:
  rotate: true
  mirror: true
  window: 8.0
  margin: 1.0
  noise: 0.03
  background: 0.8
  blank_share: 0.01
  scale: 0.0
  grain: 0.0
  drift: 0.0
  tilt: 0.0
  cutouts: 0.0
loss:
  heat: 1.0
  cell_position: 6.0
  cell_label: 1.5
  position: 7.0
  label: 1.5
  hint: 1.0
  score: 1.0
  edge: 0.5
  heat_sigma: 0.3
  match_radius: 0.7
output:
  rotations: 1
