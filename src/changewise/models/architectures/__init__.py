"""Each architecture is one module, chosen by `model.architecture`.

`model.architecture=NAME` means the package's own module of that name, or else `changewise_NAME`.
The module has a subclass of `ChangeModel` called `Model`, and a `Config`. The package's own models
keep their `Config` in `configs/`.

`Config` is a pydantic class for the `model` section. The model does a task if its config has that
task's key: `mask`, `caption` or `qa`. A loss weight of 0 sets that key to None. A model that writes
text derives its config from `ModelConfig`, and sets `self.caption_head` or `self.qa_head`. `legend`
names the classes, and is None for binary masks.

In the shapes below, B counts pairs, C bands, H and W pixels, h and w patches, D features and T
visual tokens.
"""
