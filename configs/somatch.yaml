# SOMatch's correspondence network (Hughes et al., ISPRS Journal 169, 2020):
#   unraster train --config somatch --override data.data_path urban_atlas \
#       data.names '[TRAINING CITIES]' data.val_names '[VALIDATION CITIES]'
task: matching
data:
  batch_size: 16
  num_workers: 8
  search: 256
  template: 128
  max_shift: 30  # the original shifts the template and the search window by up to 15 each
  samples: 32000
  max_val_samples: 4000
  sar_decibels: false
  sar_range: [10, 30]
  optical_range: [0, 255]
augment: {turn: false, rotate: false, scale: 0, mix_bands: 0, noise: 0}
model:
  widths: [32, 64, 128, 128]
  kernels: [7, 5, 5, 3]
  pools: [2, 2, 2, 2]
  padded: false
  reduction: [256, 512, 256]
train:
  epochs: 50
  val_steps: 500
  optimizer: adam
  base_lr: 1e-4
  beta2: 0.999
  weight_decay: 0
  clip_grad: 0
  schedule: constant
  warmup_epochs: 0
  loss_weights: {cross_entropy: 0, mse: 1, sparsity: 1e-7}
  keep_last: 5
log:
  exp_name: somatch
  images: 8
