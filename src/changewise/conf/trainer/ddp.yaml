# Every GPU of this machine, or every process that torchrun or srun started.
defaults: [auto, _self_]

devices: auto
