# @package _global_
# This preset uses ConvNeXt-T, with the joint model's optimiser and loss.
model:
  architecture: siamese_upernet
  encoder:
    name: timm/convnext_tiny.fb_in22k   # or timm/swin_tiny_patch4_window7_224.ms_in1k, and others
    revision: null
    pretrained: true
    options: {}
  mask:
    width: 128

optimizer:
  lr: {backbones: 1.0e-4}
