# A photograph into several maps at once: classes, edges, depth, normals, saliency, human parts.
#   unraster train --config multitask --override data.data_path my_photos
# It learns the maps that the data has labels for. docs/multitask.md lists all keys.
task: multitask
train:
  optimizers: {new: {parts: [decoders, heads], base_lr: 0.005}}  # the pretrained backbone learns slower
  max_steps: 1000
  val_steps: 250
log:
  images: 8
