# A matcher, which finds tie points between a radar (SAR) image and an optical image:
#   unraster train --config matching --override data.data_path my_pairs
# See docs/guides/matching.md.
task: matching
train:
  epochs: 12
log:
  images: 8
