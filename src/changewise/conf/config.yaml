defaults:
  - _self_
  - data: auto
  - model: small
  - loss: joint
  - trainer: auto
  - logger: csv
  - experiment: joint_cd_cc_qa

seed: 0
run_dir: null   # null: a new folder under runs/
resume: null    # a run folder to continue
mix: {}         # more datasets to train on: +data@mix.NAME=CHOICE mix.NAME.root=DIR

optimizer:      # AdamW
  lr:
    heads: 1.5e-3      # everything that starts from random weights
    adapters: 5.0e-4   # the encoder's LoRA
    backbones: 5.0e-5  # pretrained weights tuned in full: the detail branch, or tune=full
    llm: 1.0e-3        # the language model's LoRA
  weight_decay: 0.01
  warmup: 0.04  # share of the budget; a cosine decay follows

evaluation:
  beams: 1          # 1 is greedy decoding
  threshold: 0.5    # the probability from which a pixel is changed; tune: the best on validation
  resamples: 1000   # for bootstrap intervals; 0 is none
  meteor: true      # where the meteor extra and Java are installed
  similarity: false # true: sharpened cosine similarity with Sentence-T5; or an embedder's name
