# @package _global_
# This preset trains the mask and its classes with the paper's optimiser and loss.
model:
  architecture: change3d
  weights: null       # a file to start from in place of the download, such as best_model.pth
  encoder:
    pretrained: true  # downloads X3D-L; false starts at random
    widths: [24, 48, 96]
    depths: [5, 10, 25]
    frame_size: 256   # of the perception frames; best equal to the training images' side
  mask:
    similarity: 1.0   # weight of the loss that ties two dates' class maps together

optimizer:
  algorithm: adam
  lr: {heads: 2.0e-4}   # the whole model
  betas: [0.9, 0.99]
  weight_decay: 1.0e-4
  decay_vectors: true
  warmup: 0.0025
  schedule: poly

loss: {dice: 1.0}
trainer: {gradient_clip_val: null}
data: {augment: {unchanged: 0, crop_steps: 0}}
