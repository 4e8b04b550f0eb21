# @package _global_
# CDVQA's questions, with SECOND's land-cover maps.
defaults:
  - override /data: cdvqa
  - override /recipe: gpu

loss:
  weights: {caption: 0}
data:
  budget: {epochs: 60}
