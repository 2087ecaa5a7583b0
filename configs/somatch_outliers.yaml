# SOMatch's outlier reduction network, on the results of the recipe `somatch`:
#   unraster train --config somatch_outliers --override data.data_path results
task: outliers
data:
  batch_size: 64
  good_error: 2  # pixels, which is one cell of the heat map
  bad_error: 5
  good_confidence: 2
  bad_confidence: 1.2
model:
  widths: [32, 64, 128, 128]
  kernels: [7, 5, 5, 3]
  pools: [2, 2, 2, 1]
  padded: false
  reduction: [128]
train:
  epochs: 50
  optimizer: adam
  base_lr: 1e-4
  beta2: 0.999
  weight_decay: 0
  clip_grad: 0
  schedule: constant
  warmup_epochs: 0
log:
  exp_name: somatch_outliers
