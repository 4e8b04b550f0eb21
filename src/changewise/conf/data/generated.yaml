# The built-in scenes, at demo size. They are drawn on first use.
defaults: [_base, _self_]

reader: generated
root: ${oc.env:CHANGEWISE_DATA,data}/generated
train: 1200
test: 120
size: 128
seed: 0
val_fraction: 0.03
budget: {epochs: 1, minutes: 6.5}
