# Six epochs of five steps, each with a validation of seven batches.
task: troubled
model: {name: toy}
data: {data_path: none, batch_size: 12, val_batch_size: 2}
train: {max_steps: 30, base_lr: 0.03, precision: fp32}
