task: roads
data:
  data_path: /data/format-2-roads/data
  val_path: /data/format-2-roads/data
  val_share: 0.2
  max_val_samples: 32
  batch_size: 6
  val_batch_size: 1
  num_workers: 0
  seed: 0
  label_path: null
  val_label_path: null
  label_suffix: ''
  label_space: auto
  mask_class: []
  ignore_values: []
  crop_to_labels: false
  subject: null
  bands: []
  image_pixel_size: null
  image_unit: m
  pixel_size: null
  normalise: auto
  patch_size: 64
  patches_per_epoch: 2000
  cache_mb: 2048
train:
  save_path: /data/format-2-roads
  epochs: null
  max_steps: 300
  max_minutes: null
  optimizer: muon
  base_lr: 0.008
  warmup_lr: 1.0e-06
  warmup_epochs: 0.2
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
  name: centre_line
  widths:
  - 8
  - 12
  blocks: null
  norm: batch
  stride: null
  backbone: null
  backbone_weights: null
  token_width: 8
  layers: 1
  reach: 5.0
log:
  exp_name: roads
augment:
  rotate: true
  mirror: true
  scale: 0.15
  contrast: 0.3
  noise: 0.05
  on_labels: 0.5
loss:
  heat: 1.0
  offset: 0.7
  radius: 0.3
  edge: 0.3
score:
  snap: null
  spacing: null
