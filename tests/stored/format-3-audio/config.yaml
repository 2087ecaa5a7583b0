task: audio
data:
  data_path: /data
  val_path: /data
  val_share: 0.2
  max_val_samples: 2000
  batch_size: 2
  val_batch_size: 2
  num_workers: 0
  seed: 0
  audio_path: null
  val_audio_path: null
  classes: []
  binary: false
  group_by: null
  val_groups: []
  min_rating: 0.0
  val_min_rating: null
  sample_rate: null
  piece_seconds: 1.0
  pieces: null
  cache_mb: 1024
train:
  optimizer: adamw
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
  loss_weights: {}
  clip_grad: 1.0
  accumulate: 1
  precision: fp32
  compile: false
  cuda_graphs: false
  deterministic: false
  autotune: true
  sync_norm: false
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
  name: pooled_pieces
  backbone: test_resnet
  pretrained: false
  backbone_weights: null
  pooling: gem
log:
  exp_name: audio
  suffix: ''
  images: 0
  histogram_every: null
mel:
  fft: null
  hop: 200
  bands: 32
  low: 50.0
  high: null
  top_db: 80.0
  levels: standard
augment:
  mixup:
  - 0.5
  - 0.5
  mixup_alpha: 1.0
  speed: 0.1
  label_smoothing: 0.0
  noise_paths: []
  noise_chances: []
  noise_snr:
  - 0.0
  - 3.0
output:
  threshold: null
  contexts:
  - 1
