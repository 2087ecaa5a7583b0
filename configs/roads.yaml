# Aerial images into road networks:
#   unraster train --config roads --override data.data_path my_roads
# The task's defaults are its tuned settings. docs/reference/config.md lists them all.
task: roads
train:
  max_steps: 8000
