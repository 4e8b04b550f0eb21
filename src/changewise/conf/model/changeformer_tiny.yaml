# @package _global_
# Small, with no download: for tests, and for trying a set-up in seconds.
defaults: [changeformer, _self_]

model:
  encoder: {pretrained: false, widths: [8, 16, 16, 16], depths: [1, 1, 1, 1], heads: [1, 2, 2, 2]}
  mask: {width: 16}

optimizer:
  lr: {heads: 5.0e-3}
