# @package _global_
# JL1-CC&QA at its own 512 px, with all three tasks. See docs/many-devices.md.
defaults:
  - override /data: jl1
  - override /model: base

data:
  augment: {crop_steps: 0}
  budget: {epochs: 40}
trainer:
  global_batch: 32
optimizer:
  lr: {adapters: 3.0e-4, llm: 2.0e-4}
