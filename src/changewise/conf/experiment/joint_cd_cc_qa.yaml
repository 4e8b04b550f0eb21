# @package _global_
# Masks, captions and answers from one encoder.
# On a machine with GPUs, a run on JL1 or its stand-in takes recipe=gpu and trainer=ddp.
# It selects groups only, since a key set here would survive data=... or model=...
defaults:
  - override /data: auto
  - override /recipe: laptop
  - override /loss: joint
