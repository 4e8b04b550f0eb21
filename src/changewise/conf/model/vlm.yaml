# `model.encoder.name` may be any SmolVLM or Idefics3 model.
defaults: [small, _self_]

architecture: vlm

encoder:
  name: HuggingFaceTB/SmolVLM-256M-Instruct

qa:
  name: ${model.encoder.name}
  revision: ${model.encoder.revision}
