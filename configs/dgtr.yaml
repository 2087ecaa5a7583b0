# The Dexterous Grasp Transformer (Xu, Wei et al., CVPR 2024), with its three stages in one run:
#   unraster train --config dgtr --override data.data_path dexgrasp_train.h5
task: grasps
data:
  batch_size: 32
  num_workers: 8
  points: 4096
  max_val_samples: 512
hand:
  surface_points: 1024
model:
  centres: [1024, 512, 128]
  neighbours: [32, 16, 8]
  levels: [[64, 64, 128], [128, 128, 256], [256, 256, 512]]
  feature_widths: [512, 512]
  width: 256
  layers: 4
  norm: batch
  dropout: 0.1
  head_dropout: 0.3
  rotation: quaternion
  reach: 0.22
stages: {dynamic: 15, static: 5, penetration: 5}
train:
  epochs: 25
  optimizer: adam
  base_lr: 2e-4
  beta2: 0.999
  weight_decay: 5e-6
  clip_grad: 0
  schedule: cosine
  schedule_by: epoch
  warmup_epochs: 0
  decay_epochs: 100
  min_lr: 2e-5
  loss_weights: {penetration: 50}
  keep_best: 10
log:
  exp_name: dgtr
  images: 4
