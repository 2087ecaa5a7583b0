# AFM stacks into molecules:
#   unraster train --config afm --override data.data_path train.h5
# The task's defaults are its tuned settings. docs/reference/config.md lists them all.
task: afm
train:
  max_steps: 15000  # about ten minutes on two CPU cores; or give epochs or max_minutes
