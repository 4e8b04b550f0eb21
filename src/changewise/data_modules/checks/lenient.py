"""Reading as much of a dataset as its reader will give, with its complaints kept as problems."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from logging.handlers import BufferingHandler

from changewise.data_modules.checks.survey import all_pairs
from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import read_corpus
from changewise.errors import ChangewiseError, MissingLabels
from changewise.records import TASKS, Corpus, Problem

log = logging.getLogger(__name__)

#: Every task first, then fewer and fewer.
_ATTEMPTS = [tasks for count in (3, 2, 1, 0) for tasks in combinations(TASKS, count)]


def read_leniently(config: DataConfig) -> Corpus:
    """Raises only if the reader refuses the data whatever is asked of it."""
    refusals: list[ChangewiseError] = []
    for tasks in _ATTEMPTS:
        try:
            with _held_messages() as messages:
                corpus = read_corpus(config, tasks)
        except ChangewiseError as error:
            refusals.append(error)
            continue
        added = [*_refusal_problems(refusals), *_warning_problems(messages)]
        return replace(corpus, problems=(*_own_problems(corpus), *added))
    raise refusals[0]


def _own_problems(corpus: Corpus) -> Iterator[Problem]:
    """A set with no masks at all can still train its text."""
    pairs = all_pairs(corpus)
    text_only = not any(pair.label_files for pair in pairs)
    for problem in corpus.problems:
        if text_only and problem.kind == "missing_partner" and len(problem.pairs) == len(pairs):
            message = "No pair has a mask. To train without them, add loss.weights.mask=0."
            yield Problem("missing_masks", message, serious=False)
        else:
            yield problem


def _refusal_problems(refusals: list[ChangewiseError]) -> list[Problem]:
    """Text that is absent is a remark. Text that is there and broken is serious."""
    lacking = [str(error) for error in refusals if isinstance(error, MissingLabels)]
    broken = dict.fromkeys(str(error) for error in refusals if str(error) not in lacking)
    return [
        *(Problem("unreadable_labels", message) for message in broken),
        *(Problem("missing_text", message, serious=False) for message in lacking[:1]),
    ]


def _warning_problems(messages: list[logging.LogRecord]) -> Iterator[Problem]:
    for record in messages:
        if record.levelno >= logging.WARNING:
            yield Problem("reader_warning", record.getMessage(), serious=False)
        else:
            log.handle(record)


@contextmanager
def _held_messages() -> Iterator[list[logging.LogRecord]]:
    """Hold back what readers log, so that failed attempts say nothing."""
    logger, handler = logging.getLogger("changewise.data_modules"), BufferingHandler(10**6)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
