# Recordings into the sounds that are in them:
#   unraster train --config audio --override data.data_path labels.csv
# The rate and the window are measured from the clips. See docs/audio.md.
task: audio
train:
  max_steps: 1500
  val_steps: 250
log:
  images: 8
