"""One module a dataset layout, chosen by `data.reader`.

A reader has a `Config` class, which is `DataConfig` or a subclass, and a function
`read(config, tasks) -> Corpus`. It lists files and reads text, and decodes no image.
It raises only where it cannot go on; the rest goes in `Corpus.problems`, to be listed together.
"""
