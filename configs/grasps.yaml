# An object's point cloud into 16 different grasps:
#   unraster train --config grasps --override data.data_path dexgraspnet
# See docs/grasps.md.
task: grasps
train:
  epochs: 25
  val_interval: 5
log:
  images: 4
