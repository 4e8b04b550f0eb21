# @package _global_
# Masks, captions and answers from one encoder.
# On a machine with GPUs, a run on JL1 or its stand-in takes recipe=gpu and trainer=ddp.
# This file sets no single keys, because they would still apply after another `data=` or `model=`.
defaults:
  - override /data: auto
  - override /recipe: laptop
  - override /loss: joint
