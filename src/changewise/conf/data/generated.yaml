# The default sizes are those of the demo. `train` and `test` count pairs, and `size` is their side.
defaults: [_base, _self_]

reader: generated
root: ${oc.env:CHANGEWISE_DATA,data}/generated
train: 550
test: 60
size: 128
seed: 0
val_fraction: 0.09
augment: {crop_steps: 1}   # these masks are easy, so the text gets more of the steps
budget: {epochs: 4, minutes: 7}
