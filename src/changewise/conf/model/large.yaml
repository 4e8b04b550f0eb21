# This preset is for a large GPU.
defaults: [base, _self_]

encoder:
  name: facebook/dinov2-large
  lora_blocks: 16

width: 512
token_grid: 8

mask:
  width: 128

caption:
  width: 512
  layers: 6
  heads: 8

qa:
  name: Qwen/Qwen2.5-7B-Instruct
