# Photographs into scene graphs:
#   unraster train --config scenes --override data.data_path visual_genome
# docs/reference/config.md lists all keys and their defaults.
task: scenes
train:
  epochs: 20
