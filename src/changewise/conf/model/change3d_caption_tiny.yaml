# @package _global_
# Small, with no download: for tests, and for trying a set-up in seconds.
defaults: [change3d_caption, _self_]

model:
  encoder: {pretrained: false, widths: [8, 8, 16, 32], depths: [1, 2, 1, 1], frame_size: 64}
  vocabulary_size: 1024
  caption: {layers: 2, heads: 2}

optimizer:
  lr: {heads: 5.0e-3}
