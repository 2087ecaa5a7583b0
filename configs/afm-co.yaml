# The settings of the shipped weights `afm-co`; docs/guides/afm-co.md has the commands. To adapt them to your own stacks:
#   unraster train --config afm-co --override data.data_path mine.h5 train.init_from afm-co train.max_minutes 3
task: afm
data:
  element_groups: [H, C, N, O, F, Cl, Br]
  model_pixel_size: 0.25
  model_slices: 10
  cache_mb: 1024
  max_val_samples: 256
augment:
  scale: 0.16
  grain: 0.6
  drift: 0.75
  tilt: 0.8
  cutouts: 0.25
output:
  rotations: 8
train:
  max_steps: 26000
  val_steps: 2000
  warmup_epochs: 0.3
  optimizer: muon
  weight_decay: 0.1
  base_lr: 0.005
log:
  exp_name: afm-co
