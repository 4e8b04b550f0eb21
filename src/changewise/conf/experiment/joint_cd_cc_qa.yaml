# @package _global_
# Masks, captions and answers from one encoder.
# It selects groups only, since a key set here would survive data=... or model=...
defaults:
  - override /data: auto
  - override /model: small
  - override /loss: joint
