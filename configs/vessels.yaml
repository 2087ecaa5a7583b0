# Volumes or photographs into vessel networks:
#   unraster train --config vessels --override data.data_path my_vessels
# The task's defaults are its tuned settings. docs/reference/config.md lists them all.
task: vessels
train:
  max_steps: 8000
