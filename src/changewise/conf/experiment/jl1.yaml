# @package _global_
# JL1-CC&QA at its own 512 px, with all three tasks. See docs/many-devices.md.
defaults:
  - override /data: jl1
  - override /recipe: gpu
