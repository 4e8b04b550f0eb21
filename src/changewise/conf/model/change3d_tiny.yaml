# @package _global_
# Small, with no download: for tests, and for trying a set-up in seconds.
defaults: [change3d, _self_]

model:
  encoder: {pretrained: false, widths: [8, 16, 16], depths: [1, 2, 1], frame_size: 64}

optimizer:
  lr: {heads: 5.0e-3}
