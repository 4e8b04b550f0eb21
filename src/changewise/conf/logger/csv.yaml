# Every run writes log.csv.
wandb: null
