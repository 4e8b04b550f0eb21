"""One module a whole model, chosen by `model.architecture`.

Each has a `Model`, a `ChangeModel` subclass. Its settings are in `configs/`, or in a `Config`
beside it. See docs/add-a-model.md.
"""
