# @package _global_
# Small, with no download: for tests, and for trying a set-up in seconds.
defaults: [siamese_upernet, _self_]

model:
  encoder: {name: test_convnext, pretrained: false}
  mask: {width: 16}
