# @package _global_
# For GPUs of 16 GB or more, with the same steps on any number of them. See docs/many-devices.md.
defaults:
  - override /model: base

recipe: gpu
data:
  augment: {crop_steps: 0}
  budget: {epochs: 40, minutes: null}
trainer:
  global_batch: 32
optimizer:
  lr: {adapters: 3.0e-4, llm: 2.0e-4}
