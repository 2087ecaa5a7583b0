# Multi-task dense prediction: segmentation, edges, depth, normals, saliency and human parts of a photograph.
#   unraster train --config multitask --override data.data_path my_photos
# It learns the maps that the data has labels for. See docs/guides/multitask.md.
task: multitask
train:
  base_lr: 0.005
  optimizers: {backbone: {parts: backbone, base_lr: 0.001}}  # it is pretrained, and has less to learn
  max_steps: 1000
  val_steps: 250
log:
  images: 8
