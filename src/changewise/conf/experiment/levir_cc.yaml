# @package _global_
# LEVIR-CC's captions. See docs/many-devices.md.
defaults:
  - override /data: levir_cc
  - override /model: base

loss:
  weights: {mask: 0, qa: 0}
data:
  augment: {crop_steps: 0}
  budget: {epochs: 30}
trainer:
  global_batch: 64
optimizer:
  lr: {adapters: 3.0e-4}
