"""Folders of empty files, and what a reader lists in them."""

import re
from functools import cache

from changewise.config.composition import compose
from changewise.data_modules.config import parse_data_config
from changewise.data_modules.corpus import read_corpus
from changewise.records import TASKS


@cache
def defaults(data):
    return compose({"data": data, "data.root": "."})["data"]


def read(root, data="folder", **values):
    values = defaults(data) | {"root": root} | values
    return read_corpus(parse_data_config(values), TASKS)


def expand(pattern):
    if not (choice := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    return [n for o in choice[1].split(",") for n in expand(pattern.replace(choice[0], o, 1))]


def touch(root, *patterns):
    """Make empty files, with the shell's {a,b}."""
    for name in (name for pattern in patterns for name in expand(pattern)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def pairs(corpus):
    return [pair for split in corpus.splits.values() for pair in split]


def ids(corpus):
    return {split: [pair.id for pair in found] for split, found in corpus.splits.items()}


def faults(corpus):
    return [(problem.kind, problem.serious) for problem in corpus.problems]
