"""Each architecture is one module, chosen by `model.architecture`.

Each has a `Model`, a `ChangeModel` subclass. Its settings are in `configs/`, or in a `Config`
beside it.

`model.architecture=NAME` means the package's own module of that name, or else `changewise_NAME`.

`Config` is a pydantic class for the `model` section. The model does each of the tasks `mask`,
`caption` and `qa` whose key it has, and a loss weight of 0 sets that key to None. A model that
writes text derives its config from `ModelConfig`, and sets `self.caption_head` or `self.qa_head`.
`legend` names the classes, and is None for binary masks.

In the shapes below, B counts pairs, C bands, H and W pixels, h and w patches, D features and T
visual tokens.
"""
