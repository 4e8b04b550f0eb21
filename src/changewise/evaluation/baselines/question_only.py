"""`question_only` takes a vote among the training questions that are worded most alike.

It gathers 25 by TF-IDF over words and word pairs, and weighs each by its similarity to the fourth
power. Unlike the majority control, it can tell "Did the trees grow?" from "Did the buildings
grow?".
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from changewise.data_modules.mixture import Mixture
from changewise.evaluation.baselines.base import Baseline, training_tiles
from changewise.evaluation.baselines.tfidf import TfidfIndex
from changewise.evaluation.fingerprints import fingerprint
from changewise.language.claims import check_for
from changewise.records import Prediction, Question

#: Wordings join the vote, the most alike first, until this many training questions have.
_VOTERS = 25
#: A vote weighs its similarity to this power, so that a loose likeness counts for little.
_SHARPNESS = 4


class Vote:
    """Votes go to claims, not sentences, which pools the many wordings of one answer."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._answers: dict[str, dict[str, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )
        for question in questions:
            check = check_for(question)
            claim = check.expected if check else question.answer
            self._answers[question.text][claim][question.answer] += 1
        self._wordings = TfidfIndex(self._answers)

    def answer(self, question: str) -> str:
        similarities = self._wordings.similarities(question)
        votes: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        voters = 0
        for row in np.argsort(-similarities, kind="stable"):
            weight = max(similarities[row], 1e-3) ** _SHARPNESS
            for claim, answers in self._answers[self._wordings.texts[row]].items():
                voters += answers.total()
                for text, count in answers.items():
                    votes[claim][text] += weight * count
            if voters >= _VOTERS:
                break
        winner = votes[max(sorted(votes), key=lambda claim: sum(votes[claim].values()))]
        return max(sorted(winner), key=winner.__getitem__)


class QuestionOnly(Baseline):
    name = "question_only"

    def __init__(self, data: Mixture) -> None:
        super().__init__(data, ["qa"])
        tiles = training_tiles(data, self.tasks, self.name)
        self.seen = {"train": fingerprint(tiles)}
        self._vote = Vote(question for tile in tiles for question in tile.questions)

    def say(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]], threshold: float
    ) -> list[Prediction]:
        return [Prediction(answers=list(map(self._vote.answer, row))) for row in questions]

    def notes(self) -> list[str]:
        return ["These are the question_only baseline's answers, given without any image."]
