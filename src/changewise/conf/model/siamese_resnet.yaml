# @package _global_
# This preset uses ResNet-18, with the joint model's optimiser and loss.
model:
  architecture: siamese_resnet
  encoder:
    name: timm/resnet18.a1_in1k   # any timm CNN: a hub id or a folder
    revision: null
    pretrained: true
    options: {}
  mask:
    widths: [32, 48, 64, 128, 192]   # one for each of the encoder's scales, the finest first

optimizer:
  lr: {heads: 2.0e-3, backbones: 5.0e-4}
