"""The blind control: what a model would say that knew the training text and saw no image."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from changewise.data_modules.tiles import Tile
from changewise.language.claims import check_for
from changewise.records import Prediction, Question


class Majority:
    """The commonest caption, and for each sort of question the commonest claim."""

    def __init__(self, tiles: Sequence[Tile]) -> None:
        captions = Counter(caption.text for tile in tiles for caption in tile.captions)
        self.caption = captions.most_common(1)[0][0] if captions else ""
        # Counting claims, not sentences, pools the many wordings of one answer.
        claims: dict[object, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for question in (question for tile in tiles for question in tile.questions):
            sort, claim = _sort_and_claim(question)
            claims[sort][claim].append(question.answer)
        self.answers: dict[object, str] = {}
        for sort, found in claims.items():
            wordings = max(found.values(), key=len)
            self.answers[sort] = Counter(wordings).most_common(1)[0][0]

    def predict(self, tile: Tile) -> Prediction:
        answers = [self.answers.get(_sort_and_claim(q)[0], "") for q in tile.questions]
        return Prediction(None, self.caption, answers)


def _sort_and_claim(question: Question) -> tuple[object, str]:
    """A question's kind, form of answer and named options; and what its answer claims."""
    check = check_for(question)
    if check is None:
        return (question.kind, None), question.answer
    # Without its options, "left or right?" would be answered "top" half of the time.
    words = set(question.text.lower().replace("?", " ").replace(",", " ").split())
    options = frozenset(words & {"left", "right", "top", "bottom"} if "or" in words else ())
    return (question.kind, check.read, options), check.expected
