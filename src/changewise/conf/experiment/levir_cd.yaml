# @package _global_
# LEVIR-CD's masks, in crops of 256 px.
defaults:
  - override /data: levir_cd
  - override /recipe: gpu

loss:
  weights: {caption: 0, qa: 0}
data:
  subject: null   # no text is written, so training takes random crops
  budget: {epochs: 100}
