# @package _global_
# CLCD's masks with the larger model, in a budget that a CPU can afford.
defaults:
  - override /data: clcd
  - override /model: base

loss:
  weights: {caption: 0, qa: 0}
data:
  augment: {crop_steps: 7}
optimizer:
  lr: {adapters: 5.0e-4}
trainer:
  max_steps: 2000
  val_every_n_steps: 2000
