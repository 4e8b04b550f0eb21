# Tower, connector and language model from one SmolVLM or Idefics3, named in encoder.name.
defaults: [small, _self_]

architecture: vlm

encoder:
  name: HuggingFaceTB/SmolVLM-256M-Instruct

qa:
  name: ${model.encoder.name}
  revision: ${model.encoder.revision}
