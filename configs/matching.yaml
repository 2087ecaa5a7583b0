# Matching points between a radar and an optical image:
#   unraster train --config matching --override data.data_path my_pairs
# docs/matching.md lists all keys.
task: matching
train:
  epochs: 12
log:
  images: 8
