# @package _global_
# This preset trains the mask with the authors' optimiser.
model:
  architecture: fc_siam_diff
  width: 16   # of the first level; it doubles at each of the next three
  dropout: 0.2
  mask:
    change_weight: 4.0   # of a changed pixel in the loss; the paper's is unchanged / changed pixels

optimizer:
  algorithm: adam
  lr: {heads: 1.0e-3}   # the whole model
  betas: [0.9, 0.999]
  weight_decay: 1.0e-4
  decay_vectors: true
  warmup: 0
  schedule: exponential

loss: {dice: 0}
trainer: {gradient_clip_val: null}
data: {augment: {unchanged: 0, crop_steps: 0}}
