# Optuna searches for the loss weights. Only their ratios matter, so the mask's weight stays 1.
single_task: true
search: 12
overrides:
  - seed=0,1
  - model.encoder.tune=frozen
  - data.augment.colour=0
  - data.augment.crop_steps=0
  - evaluation.meteor=false
  - loss.weights.caption=tag(log,interval(0.1,10))
  - loss.weights.qa=tag(log,interval(0.1,10))
