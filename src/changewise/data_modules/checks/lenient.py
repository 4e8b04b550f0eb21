"""Reading as much of a dataset as its reader will give, with its complaints kept as problems."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from logging.handlers import BufferingHandler

from changewise.data_modules.checks.scan import all_pairs
from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import read_corpus
from changewise.errors import ChangewiseError, MissingLabels
from changewise.records import TASKS, Corpus, Problem

#: Every task first, then fewer and fewer.
_ATTEMPTS = [tasks for count in (3, 2, 1, 0) for tasks in combinations(TASKS, count)]
_NO_MASKS = "No pair has a mask. To train without them, add loss.weights.mask=0."


def read_leniently(config: DataConfig) -> Corpus:
    """Raises only if the reader refuses the data whatever is asked of it."""
    refusals: list[ChangewiseError] = []
    for tasks in _ATTEMPTS:
        try:
            with _captured_log() as records:
                corpus = read_corpus(config, tasks)
            break
        except ChangewiseError as error:
            refusals.append(error)
    else:
        raise refusals[0]
    problems, pairs = [], all_pairs(corpus)
    for problem in corpus.problems:
        is_about_all = problem.kind == "missing_partner" and len(problem.pairs) == len(pairs)
        # A set with no masks at all can still train its text.
        is_text_only = is_about_all and not any(pair.label_files for pair in pairs)
        problems.append(Problem("missing_masks", _NO_MASKS, False) if is_text_only else problem)
    # Text that is absent is a remark. Text that is there and broken is serious.
    absent = [str(error) for error in refusals if isinstance(error, MissingLabels)]
    broken = dict.fromkeys(str(error) for error in refusals if str(error) not in absent)
    problems += [Problem("unreadable_labels", message) for message in broken]
    problems += [Problem("missing_text", message, serious=False) for message in absent[:1]]
    for record in records:
        if record.levelno >= logging.WARNING:
            problems.append(Problem("reader_warning", record.getMessage(), serious=False))
        else:
            logging.getLogger(record.name).handle(record)
    return replace(corpus, problems=tuple(problems))


@contextmanager
def _captured_log() -> Iterator[list[logging.LogRecord]]:
    """Hold back what readers log, so that failed attempts say nothing."""
    logger, handler = logging.getLogger("changewise.data_modules"), BufferingHandler(10**6)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
