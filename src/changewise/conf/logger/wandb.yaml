# Weights & Biases, beside log.csv.
defaults: [csv, _self_]

wandb:
  project: changewise
  entity: null
  group: null
  mode: auto   # online if you have logged in, else offline; or name one
