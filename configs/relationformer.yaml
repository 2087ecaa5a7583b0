# The published Relationformer on AFM stacks, with its published settings:
#   unraster train --config relationformer --override data.data_path train.h5
# It is the baseline, and learns far more slowly than the recipe `afm`. See docs/guides/relationformer.md.
task: afm
data:
  batch_size: 48
model:
  name: relationformer
train:
  epochs: 100
