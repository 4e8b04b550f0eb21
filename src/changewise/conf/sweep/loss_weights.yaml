# How should the three losses be weighted, and does joint training help?
single_task: true
overrides:
  - seed=0,1,2
  - model.encoder.tune=frozen   # with the next two lines, lets all trials share cached features
  - data.augment.colour=0
  - data.augment.crop_steps=0
  - evaluation.meteor=false     # Java takes seconds to start, and METEOR chooses nothing
settings:
  - loss.weights.mask=1 loss.weights.caption=1 loss.weights.qa=1
  - loss.weights.mask=4 loss.weights.caption=1 loss.weights.qa=1
  - loss.weights.mask=1 loss.weights.caption=4 loss.weights.qa=1
  - loss.weights.mask=1 loss.weights.caption=1 loss.weights.qa=4
  - loss.weights.mask=1 loss.weights.caption=1 loss.weights.qa=1 loss.balance=uncertainty,dwa
