# @package _global_
# For GPUs of 16 GB or more, with the same steps on any number of them. It also takes `trainer=ddp`.
#
# The default experiment chooses this recipe on JL1 or its stand-in, where it finds such GPUs. It
# does not if you give `recipe=laptop`, `trainer.accelerator=cpu`, `init_from`, or a model other
# than `base` and `large`. Sweeps, resumed runs, `evaluate` and `changewise.compose` never choose a
# recipe or further GPUs by themselves.
defaults:
  - override /model: base

recipe: gpu
data:
  augment: {crop_steps: 0}
  budget: {epochs: 40, minutes: null}
trainer:
  global_batch: 32
optimizer:
  lr: {adapters: 3.0e-4, llm: 2.0e-4}
