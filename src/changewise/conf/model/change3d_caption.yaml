# @package _global_
# This preset trains captions with the paper's optimiser.
model:
  architecture: change3d_caption
  weights: null       # a file to start from in place of the download, such as X3D_L.pyth
  encoder:
    pretrained: true  # downloads X3D-L; false starts at random
    widths: [24, 48, 96, 192]
    depths: [5, 10, 25, 15]
    frame_size: 256   # of the perception frame; best equal to the training images' side
  vocabulary_size: 4096
  caption:
    layers: 3
    heads: 8
    dropout: 0.1
    max_tokens: null   # null: 80, or more if a training caption needs it

optimizer:
  algorithm: adam
  lr: {heads: 1.0e-4}   # the whole model
  betas: [0.9, 0.999]
  weight_decay: 1.0e-5
  decay_vectors: true
  clip_values: 5
  warmup: 0
  schedule: poly      # the paper's halving suits only its 200 epochs

trainer: {gradient_clip_val: null}
data: {augment: {unchanged: 0, crop_steps: 0}}
