# The ResNet-34 of the second place in BirdCLEF 2021 (Henkel, Pfeiffer and Singer, arXiv:2107.07728):
#   unraster train --config birdclef --override data.data_path train_metadata.csv \
#       data.val_path train_soundscape_labels.csv augment.noise_paths '[a, b, c]' augment.noise_chances '[0.5, 0.25, 0.25]'
task: audio
data:
  batch_size: 32
  num_workers: 8
  sample_rate: 32000
  piece_seconds: 5
  pieces: 6
  seed: -1  # drawn at random, as the original ensembles runs that differ only in their seed
mel:
  fft: 2048
  hop: 512
  bands: 256
  low: 16
  high: 16000  # the original's 16386 is above the Nyquist frequency
  top_db: 80
  levels: shifted
augment:
  mixup: [0.5, 0.25]
  speed: 0
  label_smoothing: 0.01
model:
  backbone: resnet34
train:
  epochs: 20
  optimizer: adam
  base_lr: 1e-4
  beta2: 0.999
  weight_decay: 0
  clip_grad: 0
  schedule: cosine
  warmup_epochs: 0
log:
  exp_name: birdclef
  images: 8
