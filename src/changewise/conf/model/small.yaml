# The default: trains on a laptop. The other presets change only what differs.
architecture: joint

encoder:
  backend: transformers   # or timm
  name: facebook/dinov2-small   # a hub id or a folder
  revision: null          # null: the latest, which the run then records
  pretrained: true        # false: `name` is an architecture, built at random from `options`
  options: {}
  tune: lora              # frozen, lora or full
  lora: {rank: 16, alpha: 32, dropout: 0, dora: false}
  reach: 0.75             # the share of its blocks that all heads share: the first 9 of 12
  lora_blocks: 6          # the last of those get adapters
  depths: 3               # evenly spaced blocks to read: 3, 6 and 9
  text_depths: 2          # deep blocks that the text heads also read, unadapted: 9 and 12
  stride: 16              # input pixels a patch; images are resized to match
  own_normalisation: false   # true: normalise pixels as in its pretraining, not by the dataset

detail:                   # null turns the branch off
  name: timm/resnet18.a1_in1k
  revision: null
  pretrained: true
  options: {}

width: 192                # of the fused features, which all heads share
token_grid: 3             # change tokens a side
layout_tokens: true       # the text heads also read the mask's place, extent and regions
layout_from: truth        # the mask that those show in training; or prediction
vocabulary_size: 4096     # at most; learned from the training text

mask:
  width: 48

caption:
  writer: decoder         # or llm: the language model, which needs none of the next four keys
  width: 192
  layers: 3
  heads: 6
  dropout: 0.0
  max_tokens: null        # null: 80, or more if a training caption needs it
  no_repeat: 4            # no caption holds a run of so many tokens twice; 0 is off

qa:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: null
  pretrained: true
  options: {}
  lora: {rank: 16, alpha: 32, dropout: 0, dora: false}
  lora_targets: [q_proj, v_proj, down_proj]   # or all-linear
  context: ""             # text that precedes every pair, such as which changes matter
  chat: true              # use the model's chat template, if it has one
  max_question_tokens: null   # null: no question is cut
  max_tokens: null        # null: 80, or more if a training answer needs it
  no_repeat: 4
  reader:                 # its sentence encoder; null: no reader, and no question is declined
    name: sentence-transformers/all-MiniLM-L6-v2
    revision: null
    pretrained: true
    options: {}
  tokens_per_pair: 170    # the reader trains on all drawn questions, the LLM on those that fit
