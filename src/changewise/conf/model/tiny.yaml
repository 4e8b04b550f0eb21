# Random weights and no download: for tests, and for trying a set-up in seconds.
defaults: [small, _self_]

encoder:
  backend: timm
  name: vit_tiny_patch16_224
  pretrained: false
  options: {embed_dim: 32, depth: 4, num_heads: 2}
  lora: {rank: 4, alpha: 8}
  reach: 1
  lora_blocks: 2
  depths: 4

detail:
  name: test_resnet
  pretrained: false

width: 32
vocabulary_size: 1024

mask:
  width: 16

caption:
  width: 48
  layers: 1
  heads: 2
  dropout: 0.1

qa:
  name: llama
  pretrained: false
  options:
    hidden_size: 48
    intermediate_size: 96
    num_hidden_layers: 2
    num_attention_heads: 2
    num_key_value_heads: 1
    initializer_range: 0.15
  lora: {rank: 8, alpha: 16}
  lora_targets: all-linear
  reader:
    name: bert
    pretrained: false
    options: {hidden_size: 16, intermediate_size: 16, num_hidden_layers: 1, num_attention_heads: 1}
