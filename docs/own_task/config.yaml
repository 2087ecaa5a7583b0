task: task.py:Regression
data:
  data_path: train.txt
  val_path: val.txt
  batch_size: 32
train:
  epochs: 20
  base_lr: 0.01
