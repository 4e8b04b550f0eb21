# TensorBoard's events in the run's folder, beside log.csv.
defaults: [csv, _self_]

tensorboard: true
