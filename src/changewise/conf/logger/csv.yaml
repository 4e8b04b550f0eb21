# Every run writes log.csv. Any Lightning logger joins it with +logger.NAME._target_=CLASS.
wandb: null
tensorboard: false
