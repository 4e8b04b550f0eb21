defaults:
  - _self_
  - data: auto
  - loss: joint
  - trainer: auto
  - model: small   # after the others, so that a baseline can bring its paper's optimiser and loss
  - recipe: laptop # the model, batch, rates and epochs that suit a kind of machine
  - logger: csv
  - callbacks: null
  - experiment: joint_cd_cc_qa

seed: 0         # for the starting weights, the order of samples and their augmentation
run_dir: null   # null: a new folder under runs/
resume: null    # a run folder to continue
init_from: null # a run, model folder or checkpoint whose weights a new run starts from
refit: false    # true: train on the validation pairs too, and keep the last weights
mix: {}         # more datasets to train on: +data@mix.NAME=CHOICE mix.NAME.root=DIR
callbacks: {}   # any of Lightning's, or your own: +callbacks.NAME._target_=CLASS

optimizer:
  algorithm: muon      # with adamw for the rest; or adamw, adam
  muon: [heads, adapters, llm]   # the groups under lr whose matrices Muon trains
  lr:
    heads: 2.0e-3      # everything that starts from random weights
    adapters: 1.0e-3   # the encoder's LoRA
    backbones: 5.0e-5  # pretrained weights tuned in full: the detail branch, or tune=full
    llm: 2.5e-3        # the language model's LoRA
    reader: 5.0e-4     # the scene's cells, and the reader of questions
  betas: [0.9, 0.98]   # of Adam and AdamW
  weight_decay: 0.01
  decay_vectors: false # true: biases and norms decay too
  clip_values: null    # a limit on each gradient value; trainer.gradient_clip_val limits their norm
  warmup: 0.04         # share of the budget
  schedule: cosine     # then: cosine, linear, poly (power 0.9), exponential or halving

cache:              # a frozen encoder's features, shared by all runs
  enabled: auto     # auto: on a CPU, where images repeat exactly; true: anywhere, or refuse
  root: ${oc.env:CHANGEWISE_DATA,data}/feature-cache # best on a fast local disk
  max_gb: 20                                         # for all encoders together

evaluation:
  beams: 1          # 1 is greedy decoding
  threshold: 0.5    # the probability from which a pixel is changed; tune: the best on validation
  views: auto       # 1, 2, 4 or 8 flips and turns to average; auto: 4, or 1 with no augment.flips
  resamples: 1000   # for bootstrap intervals; 0 is none
  meteor: true      # where the meteor extra and Java are installed
  similarity: false # true: sharpened cosine similarity with Sentence-T5; or an embedder's name
