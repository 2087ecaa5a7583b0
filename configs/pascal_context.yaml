# What differs for PASCAL-Context, to follow the recipe `pgt` or `tit`:
#   torchrun --nproc_per_node 4 train.py --config pgt pascal_context --override data.data_path PASCALContext
data:
  maps: [semseg, human_parts, sal, normals, edge]
  crop: [512, 512]
loss:
  edge_weight: 0.95
score:
  edge_reach: 0.0075
train:
  epochs: 300
  metrics: [semseg, human_parts, sal, normals]
