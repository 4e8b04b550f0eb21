weights:   # 0 removes the head
  mask: 1.0
  caption: 1.0
  qa: 1.0
dice: 1.0  # the mask loss is cross-entropy plus this much Dice
