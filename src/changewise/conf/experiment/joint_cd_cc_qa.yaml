# @package _global_
# Masks, captions and answers from one encoder.
# An experiment selects groups only: a key set here would survive data=... or model=...
defaults:
  - override /data: auto
  - override /model: small
  - override /loss: joint
