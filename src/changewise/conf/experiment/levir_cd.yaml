# @package _global_
# LEVIR-CD's masks, in crops of 256 px. See docs/many-devices.md.
defaults:
  - override /data: levir_cd
  - override /model: base

loss:
  weights: {caption: 0, qa: 0}
data:
  subject: null   # no text is written, so training takes random crops
  augment: {crop_steps: 0}
  budget: {epochs: 100}
trainer:
  global_batch: 32
optimizer:
  lr: {adapters: 3.0e-4}
