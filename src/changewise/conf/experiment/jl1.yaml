# @package _global_
# JL1-CC&QA at its own 512 px, with all three tasks.
defaults:
  - override /data: jl1
  - override /recipe: gpu
