# The default sizes are those of the demo. `train` and `test` count pairs, and `size` is their side.
defaults: [_base, _self_]

reader: generated
root: ${oc.env:CHANGEWISE_DATA,data}/generated
train: 625
test: 60
size: 128
seed: 0
val_fraction: 0.04
budget: {epochs: 4, minutes: 5.5}
