# With its text heads, this preset needs a GPU.
defaults: [small, _self_]

encoder:
  name: facebook/dinov2-base
  reach: 1
  lora_blocks: 8
  depths: 4

width: 384
token_grid: 6
vocabulary_size: 8192

mask:
  width: 96

caption:
  width: 384
  layers: 4
  dropout: 0.1

qa:
  name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  lora_targets: all-linear
  tokens_per_pair: null
