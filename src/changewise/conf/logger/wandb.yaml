# Weights & Biases, beside log.csv.
wandb:
  project: changewise
  entity: null
  group: null
  mode: auto   # online if you have logged in, else offline; or name one
