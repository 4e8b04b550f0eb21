# @package _global_
# CDVQA's questions, with SECOND's land-cover maps. See docs/many-devices.md.
defaults:
  - override /data: cdvqa
  - override /model: base

loss:
  weights: {caption: 0}
data:
  augment: {crop_steps: 0}
  budget: {epochs: 60}
trainer:
  global_batch: 32
optimizer:
  lr: {adapters: 3.0e-4, llm: 2.0e-4}
