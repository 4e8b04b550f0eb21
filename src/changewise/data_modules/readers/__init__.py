"""Each dataset layout has a reader: a module that `data.reader` chooses.

A reader has a function `read(config, tasks) -> Corpus`. `tasks` holds those of `mask`, `caption`
and `qa` that the command needs. For keys of its own, it has a subclass of `DataConfig` called
`Config`.

- It lists files and reads text, and decodes no image.
- Its ids and scenes hold no absolute paths, and its order is fixed, because splits follow the names
  and batches follow the order. A question's id is unique in its split.
- It gives the path of a missing file as it should be, so that the check reports it with the others.
- It returns what is wrong in `Corpus.problems`, and raises `ChangewiseError` only where it cannot
  go on.

`evaluate` needs a run's reader, and `predict` does not.
"""
