# For a reader of your own that has no YAML file.
defaults: [_base, _self_]

reader: ???   # NAME, for the module changewise_NAME
root: ???
subject: change
test_fraction: 0.1
