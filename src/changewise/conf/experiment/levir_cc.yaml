# @package _global_
# LEVIR-CC's captions.
defaults:
  - override /data: levir_cc
  - override /recipe: gpu

loss:
  weights: {mask: 0, qa: 0}
data:
  budget: {epochs: 30}
trainer:
  global_batch: 64
