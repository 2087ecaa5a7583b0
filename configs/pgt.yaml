# The Prompt Guided Transformer (Lu et al., IEEE TMM 2024) on NYUD-v2:
#   torchrun --nproc_per_node 4 train.py --config pgt --override data.data_path NYUDv2
# For PASCAL-Context: --config pgt pascal_context
task: multitask
data:
  maps: [semseg, normals, edge, depth]
  crop: [448, 576]
  batch_size: 8
  num_workers: 16
augment:
  scale: [0.5, 2]
model:
  name: task_conditional
  backbone: swin_tiny_patch4_window7_224.ms_in1k
  conditioning: prompts
  decoder: light_prompt
  head: transpose
loss:
  class_balance: 0
  edge_weight: 0.8
score:
  edge_reach: 0.011
  edge_thresholds: 99
train:
  epochs: 500
  val_interval: 10
  metrics: [semseg, normals, depth]  # odsF takes minutes, and is left to `unraster evaluate`
  optimizer: adamw
  base_lr: 1e-4
  beta2: 0.999
  weight_decay: 1e-4
  clip_grad: 0
  schedule: cosine
  schedule_by: epoch
  warmup_epochs: 5
  warmup_lr: 1.25e-7
  min_lr: 1.25e-6
log:
  exp_name: pgt
  images: 8
