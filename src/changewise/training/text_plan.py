"""What a run's text settles before training: the vocabulary, limits on length, and the scope."""

from collections import Counter
from collections.abc import Sequence

from changewise.data_modules.config import DataConfig
from changewise.data_modules.mixture import Source
from changewise.data_modules.texts import Texts
from changewise.language.scope import Scope
from changewise.models.base import ModelConfig
from changewise.models.text.vocabulary import Vocabulary

_MASK_EXAMPLES = ("Where is the {}?", "How much has changed?", "Is there any {} in the upper left?")


def plan_text(
    model: ModelConfig, sources: Sequence[Source], data: DataConfig, vocabulary: Vocabulary | None
) -> tuple[ModelConfig, Vocabulary | None, Scope | None]:
    """`vocabulary` is an earlier run's, to be kept."""
    tiles = [tile for source in sources for tile in source.tiles]
    captions = [caption.text for tile in tiles for caption in tile.captions]
    own = [(q.text, q.answer) for tile in tiles for q in tile.questions]
    further = list(Texts(sources, model.tasks, data).examples()) if "qa" in model.tasks else []
    if not model.needs_vocabulary:
        vocabulary = None
    elif not vocabulary:
        asked = (
            f"{question} {answer}" for question, answer in [*own, *further[: len(own) or None]]
        )
        vocabulary = Vocabulary.learn([*captions, *asked], model.vocabulary_size)
    model = model.sized_for({*captions}, {answer for _, answer in [*own, *further]}, vocabulary)
    if not (own or further):
        return model, vocabulary, None
    counts = Counter(question for question, _ in own)
    # A question that was asked of one pair alone is about that scene, and may be private.
    examples = [question for question, count in counts.most_common() if count > 1]
    if data.text.masks and any(tile.has_labels("mask") for tile in tiles):
        made = [question.format(sources[0].subject or "change") for question in _MASK_EXAMPLES]
        examples = [*examples[:2], made[0]] if tiles[0].stored_text and own else made
    free = {q.text for tile in tiles for q in tile.questions if q.origin != "rule"}
    return model, vocabulary, Scope.learn(free, (q for q, _ in [*own, *further]), examples)
