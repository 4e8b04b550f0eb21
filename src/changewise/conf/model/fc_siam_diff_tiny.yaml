# @package _global_
# Small, with no download: for tests, and for trying a set-up in seconds.
defaults: [fc_siam_diff, _self_]

model:
  width: 4
  dropout: 0.05

optimizer:
  lr: {heads: 1.0e-2}
