# A match filter that learns, from a matcher's results, which places of one sensor's image will match well:
#   unraster train --config goodness --override data.data_path results model.sensor sar log.suffix sar
task: goodness
train:
  max_steps: 600
  val_steps: 100
