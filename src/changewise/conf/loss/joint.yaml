weights:   # 0 removes the head. A model's further loss takes +loss.weights.NAME=WEIGHT
  mask: 1.0
  caption: 1.0
  qa: 1.0
dice: 1.0  # the mask loss is cross-entropy plus this much Dice
balance: fixed        # or scale the weights as training goes: uncertainty, dwa
mask_warmup: 0        # share of the budget in which the mask trains alone
log_gradients: false  # true: log each task's gradient norm on the shared weights, and the cosines
