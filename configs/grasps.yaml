# Grasp generation: 16 different grasps of a robot hand, from an object's point cloud.
#   unraster train --config grasps --override data.data_path dexgraspnet
# See docs/guides/grasps.md.
task: grasps
train:
  epochs: 25
  val_interval: 5
log:
  images: 4
