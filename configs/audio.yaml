# Sound classification: which classes occur in each window of a recording.
#   unraster train --config audio --override data.data_path labels.csv
# The sample rate and the length of a window are measured from the clips. See docs/guides/audio.md.
task: audio
train:
  max_steps: 1500
  val_steps: 250
log:
  images: 8
