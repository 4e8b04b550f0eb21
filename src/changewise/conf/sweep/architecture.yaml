# What does each part of the default model add? Every setting after the first changes one.
overrides:
  - seed=0,1,2
  - trainer.max_steps=1000
  - evaluation.meteor=false
settings:
  - model.encoder.tune=lora,frozen,full
  - model.layout_tokens=false
  - model.detail=null
