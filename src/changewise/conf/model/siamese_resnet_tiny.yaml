# @package _global_
# Small, with no download: for tests, and for trying a set-up in seconds.
defaults: [siamese_resnet, _self_]

model:
  encoder: {name: test_resnet, pretrained: false}
  mask: {widths: [8, 8, 16, 16, 16]}
