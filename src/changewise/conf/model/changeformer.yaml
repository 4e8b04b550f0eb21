# @package _global_
# This preset trains the mask with the paper's optimiser and loss.
model:
  architecture: changeformer
  weights: null   # a file to start from in place of the download, such as best_ckpt.pt
  encoder:
    pretrained: true   # downloads SegFormer-B2; false starts at random
    widths: [64, 128, 320, 512]
    depths: [3, 3, 4, 3]
    heads: [1, 2, 4, 8]
    dropout: 0.1  # and the last block's stochastic depth
  mask:
    width: 256

optimizer:
  algorithm: adamw
  lr: {heads: 1.0e-4}   # the whole model
  betas: [0.9, 0.999]
  weight_decay: 0.01
  decay_vectors: true
  warmup: 0
  schedule: linear

loss: {dice: 0}
trainer: {gradient_clip_val: null}
data: {augment: {unchanged: 0, crop_steps: 0}}
