"""What a run's text settles before training: the vocabulary, limits on length, and the scope."""

from collections import Counter
from collections.abc import Iterator, Sequence

from changewise.data_modules.config import DataConfig
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.texts import Texts
from changewise.data_modules.sampling.windows import spread
from changewise.language.asking.scope import Scope
from changewise.language.augmentation.directions import SYMMETRIES, rewrite
from changewise.models.base import ChangeModel, ModelConfig
from changewise.models.text.head import TextHead
from changewise.models.text.vocabulary import Vocabulary

#: Of more distinct texts of one kind than this, a sample is counted.
_COUNTED = 5000
_MASK_EXAMPLES = ("Where is the {}?", "How much has changed?", "Is there any {} in the upper left?")


def plan_text(
    model: ModelConfig,
    sources: Sequence[WeightedTiles],
    real: Sequence[WeightedTiles],
    data: DataConfig,
    vocabulary: Vocabulary | None,
) -> tuple[ModelConfig, Vocabulary | None, Scope | None]:
    """`vocabulary` is an earlier run's, to be kept. A new one is of the `real` text, if any."""
    real = real if any(_texts(real).values()) else sources
    tiles = [tile for source in real for tile in source.tiles]
    own = [(q.text, q.answer) for tile in tiles for q in tile.questions]
    further = list(Texts(real, model.tasks, data).examples()) if "qa" in model.tasks else []
    if not model.needs_vocabulary:
        vocabulary = None
    elif not vocabulary:
        captions = (caption.text for tile in tiles for caption in tile.captions)
        asked = (
            f"{question} {answer}" for question, answer in [*own, *further[: len(own) or None]]
        )
        vocabulary = Vocabulary.learn([*captions, *asked], model.vocabulary_size)
    texts = _texts(sources)
    answers = {*texts["answers"], *(answer for _, answer in further)}
    model = model.sized_for(texts["captions"], answers, vocabulary)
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


def text_notes(
    model: ChangeModel, sources: Sequence[WeightedTiles], data: DataConfig
) -> Iterator[str]:
    """How much of the training text goes unused, among the distinct texts or a sample of them."""
    texts = {kind: spread(found, _COUNTED) for kind, found in _texts(sources).items()}
    if data.augment.flips and (every := [text for found in texts.values() for text in found]):
        doubtful = [x for x in every if any(rewrite(x, move) is None for move in SYMMETRIES)]
        if doubtful:
            yield (
                f"{len(doubtful):,} of {len(every):,} texts have a word that cannot surely follow "
                f'a flip or turn, and are left out of those views, such as "{doubtful[0][:80]}".'
            )
    limits = (
        ("captions", model.caption_head, "caption.max_tokens"),
        ("answers", model.qa_head, "qa.max_tokens"),
        ("questions", model.qa_head, "qa.max_question_tokens"),
    )
    for kind, head, key in limits:
        limit = isinstance(head, TextHead) and getattr(head, key.partition(".")[2], None)
        if cut := limit and sum(len(head.codec.encode(text)) >= limit for text in texts[kind]):
            share = f"{cut:,} of {len(texts[kind]):,} {kind}"
            yield f"model.{key}={limit} cuts {share}. With null, none is cut."


def _texts(sources: Sequence[WeightedTiles]) -> dict[str, list[str]]:
    tiles = [tile for source in sources for tile in source.tiles]
    return {
        "captions": [*{caption.text: None for tile in tiles for caption in tile.captions}],
        "questions": [*{question.text: None for tile in tiles for question in tile.questions}],
        "answers": [*{question.answer: None for tile in tiles for question in tile.questions}],
    }
