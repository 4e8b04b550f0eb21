format_version: 1
seed: 0
init_from: null
refit: false
data:
  reader: generated
  name: generated
  root: /tmp/changewise/data/generated
  homepage: null
  download: null
  signature: []
  skip_problems: false
  bands: null
  value_range: null
  nodata: null
  align: false
  labels:
    classes: null
    ignore: null
  crop: 512
  test_fraction: 0.0
  weight: null
  real_fraction: 1.0
  real_seed: 0
  synthetic:
    root: null
    ratio: null
    method: knowledge
    count: 1000
  notice: null
  subject: null
  val_fraction: 0.2
  batch_size: 2
  eval_batch_size: 16
  num_workers: 0
  max_captions: 4
  max_questions: 4
  augment:
    flips: true
    colour: 0.15
    unchanged: 0.1
    crop_steps: 7
  budget:
    epochs: 1.0
    minutes: 5.5
  train: 14
  test: 3
  size: 32
  seed: 0
mix: {}
model:
  architecture: joint
  vocabulary_size: 300
  encoder:
    name: vit_tiny_patch16_224
    revision: null
    pretrained: false
    options:
      embed_dim: 8
      depth: 2
      num_heads: 2
      img_size: 32
    backend: timm
    tune: lora
    lora:
      rank: 2
      alpha: 8.0
    lora_blocks: 2
    reach: 1.0
    depths: 2
    stride: 8
  detail: null
  width: 8
  token_grid: 3
  layout_tokens: true
  mask:
    width: 8
  caption:
    width: 16
    layers: 1
    heads: 2
    dropout: 0.1
    max_tokens: 24
  qa:
    name: llama
    revision: null
    pretrained: false
    options:
      hidden_size: 16
      intermediate_size: 16
      num_hidden_layers: 1
      num_attention_heads: 2
      num_key_value_heads: 1
      initializer_range: 0.15
    lora:
      rank: 2
      alpha: 16.0
    lora_targets: all-linear
    context: ''
    max_question_tokens: 24
    max_tokens: 16
loss:
  weights:
    mask: 1.0
    caption: 1.0
    qa: 1.0
  dice: 1.0
  balance: fixed
  mask_warmup: 0.0
  log_gradients: false
optimizer:
  algorithm: muon
  lr:
    heads: 0.002
    adapters: 0.0005
    backbones: 5.0e-05
    llm: 0.0025
  betas:
  - 0.9
  - 0.98
  weight_decay: 0.01
  decay_vectors: false
  clip_values: null
  schedule: cosine
  warmup: 0.04
trainer:
  accelerator: auto
  precision: fp32
  strategy: ddp
  devices: 1
  num_nodes: 1
  max_steps: 40
  max_epochs: null
  max_time: null
  global_batch: 2
  accumulate_grad_batches: 1
  gradient_checkpointing: false
  gradient_clip_val: 1.0
  val_every_n_steps: 40
  val_pairs: 256
  patience: null
  checkpoint_minutes: 5.0
  log_every_n_steps: 10
evaluation:
  beams: 1
  threshold: 0.5
  resamples: 0
  meteor: false
  similarity: false
cache:
  enabled: auto
  root: /tmp/changewise/data/feature-cache
  max_gb: 20.0
logger:
  wandb: null
provenance:
  started: '2026-12-31T21:46:13.827969+00:00'
  changewise: 0.1.0
  commit: ceec9e2a007a50d42caee99ef27b236dc99699f5
  packages:
    torch: 2.14.1
    pytorch-lightning: 2.6.6
    timm: 1.0.32
    transformers: 5.27.1
    peft: 0.22.0
    tokenizers: 0.23.3
    albumentations: 2.0.8
    numpy: 2.4.6
    hydra-core: 1.3.8
  overrides:
    model: tiny
    data: generated
    data.train: '14'
    data.test: '3'
    data.size: '32'
    data.val_fraction: '0.2'
    data.batch_size: '2'
    data.num_workers: '0'
    model.vocabulary_size: '300'
    model.width: '8'
    model.mask.width: '8'
    model.caption.width: '16'
    model.caption.max_tokens: '24'
    model.qa.max_tokens: '16'
    model.qa.options.hidden_size: '16'
    model.qa.options.intermediate_size: '16'
    model.qa.lora.rank: '2'
    model.encoder.options.embed_dim: '8'
    model.encoder.options.depth: '2'
    +model.encoder.options.img_size: '32'
    model.encoder.depths: '2'
    model.encoder.stride: '8'
    model.encoder.lora.rank: '2'
    model.detail: 'null'
    model.qa.max_question_tokens: '24'
    model.qa.options.num_hidden_layers: '1'
    trainer.precision: fp32
    evaluation.resamples: '0'
    evaluation.meteor: 'false'
    trainer.max_steps: '40'
    trainer.val_every_n_steps: '40'
    run_dir: run
