# A match filter that learns, from the heat maps in a matcher's results, which matches are wrong:
#   unraster train --config outliers --override data.data_path results
task: outliers
train:
  max_steps: 600
  val_steps: 100
