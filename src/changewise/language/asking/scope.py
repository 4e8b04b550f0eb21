"""A model answers a question only if its words are close in meaning to those of training.

"How deep is the flood?" is very like "How large is the flood?" as a sentence, and one word
tells them apart. So each new word is judged by itself, with a sentence encoder. The question is
declined if a word is closer to an unlearned topic, such as depth or cost, than to any known word.
It is also declined if a word is far from all known words and carries much of the question's
meaning. Most new words do neither.

Filler words and typing errors pass. So does a question made only of known words, even if no image
could answer it. If any sentence ends in a question mark, only such sentences are judged. A model of
free questions declines less than one of rule-generated text, and a model with no reader declines
nothing.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import numpy as np

from changewise.settings import Settings

#: Unit vectors (N, D) for words or sentences.
Embed = Callable[[Sequence[str]], np.ndarray]

#: A word that is this similar to a known one is not far from it.
_SYNONYM = 0.72
#: Where questions keep bringing new words, the bar falls until it stops at most this share.
_FALSE_DECLINES = 0.05
#: How much nearer another topic must be, and how far a question must move without a word.
_MARGIN, _SHIFT = 0.05, 0.1
#: How like a known word's spelling a typing error is.
_TYPO = 0.85
_EXAMPLES = 3
#: Words that say nothing of what is asked about. "When", "why", "who" and "will" do.
_PLAIN_WORDS = """
a about above across actually after again all along already also am among an and any anything
anywhere approximately are around as at based be because been before being below between both but
by can cannot could d did do does doing done each either else even exactly for from get gets
getting give given go goes going gone went got had has have having hello here hey hi how i if in
inside into is it its just kindly know let like ll look looked looking looks m may maybe me might
more most much my near need no not now of off ok okay on once one only onto or other our out over
overall perhaps please pls quite rather re really roughly s say see seem seems seen should show
showing shown shows so some something sorry such sure t tell than thank thanks that the their them
then there these they think this those through to too total towards two u up us ve very want was
way we were what whether which while with within wonder wondering would yes yet you your
acquisition capture data detected figure frame grid image imagery images map mask pair pass photo
photos picture pictured pictures pixel pixels satellite scene shot tile view visible
appear appears classed classified considered flagged identified mapped marked observed
"""
PLAIN = frozenset(_PLAIN_WORDS.split())
#: Other things that people ask about. A model that has trained on a near word knows the topic.
_OTHER_WORDS = """
when why who whose will must forecast future tomorrow yesterday date day hours year times long until
start first history rising cause caused reason blame origin deep depth height elevation level volume
speed fast temperature weight quality safe danger polluted clean salt cost money price insurance buy
owner government law name country city town river coordinates address sensor resolution people
residents population children dead injured rescue evacuate help advice animals cattle fish house
building roof school hospital church factory airport road bridge railway car boat ship power dam
wall farm crops field forest trees grass soil sand mountain sea lake fire smoke earthquake landslide
storm wind rain snow ice cloud weather drought flood war damage disease oil mine food recipe drink
music film sport game joke poem translate language code algorithm computer email write
"""
_OTHER_TOPICS = _OTHER_WORDS.split()
#: Why someone asks: "For my report, ...", "I need a map, so ...".
_PURPOSE = re.compile(
    r"^for (?:my|our|an?|the)\b[^,:?]*?(?:[,:]|\b(?:i|we) (?:need|have|want)\b)"
    r"|^(?:i|we)\b[^,?]*, so\b"
    r"|\bfor (?:my|our|an?|the) (?:\w+ )?(?:report|sitrep|article|story|assignment|project)\b"
)


def without_purpose(question: str) -> str:
    return _PURPOSE.sub("", question.strip().lower()).strip()


def asked_words(question: str) -> list[str]:
    """The content words of the sentences that ask. "I am writing a report." asks nothing."""
    sentences = re.split(r"(?<=[.!?])\s+", without_purpose(question))
    asking = " ".join([text for text in sentences if text.endswith("?")] or sentences)
    return content_words(asking) or content_words(" ".join(sentences))


def content_words(text: str) -> list[str]:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?:\bca)?n['\u2019]t\b", "", text))
    return [word for word in words if word not in PLAIN and len(word) > 1]


class Scope(Settings):
    """`rare` are the `words` that only one of the dataset's free `questions` has.

    They show how far from the rest a word of a new, ordinary question may lie.
    """

    words: list[str]
    rare: list[str]
    questions: int
    examples: list[str]

    @classmethod
    def learn(cls, own: Collection[str], further: Iterable[str], examples: list[str]) -> Self:
        counts = Counter(word for question in own for word in set(content_words(question.lower())))
        words = {
            *counts,
            *(word for question in further for word in content_words(question.lower())),
        }
        rare = sorted(word for word, count in counts.items() if count == 1)
        return cls(
            words=sorted(words), rare=rare, questions=len(own), examples=examples[:_EXAMPLES]
        )


class Gate:
    """Tells a question within a `Scope` from one outside it."""

    def __init__(self, scope: Scope, embed: Embed) -> None:
        self.scope, self._embed = scope, embed
        self._familiar = [*scope.words, *sorted(PLAIN)]

    def refusal(self, question: str) -> str | None:
        """Why a question is declined and what can be asked, or None for one within the scope."""
        new = [
            word for word in dict.fromkeys(asked_words(question)) if word not in self.scope.words
        ]
        if not (far := [word for word in new if self._stops(word, question.lower())]):
            return None
        named = " or ".join(f'"{word}"' for word in far[:_EXAMPLES])
        known = " or ".join(f'"{example}"' for example in self.scope.examples)
        return (
            f"This model has not learned about {named}. "
            f"It answers questions such as {known or 'those of its training data.'}"
        )

    def _stops(self, word: str, question: str) -> bool:
        alone, whole, rest = self._embed([word, question, re.sub(rf"\b{word}\b", "", question)])
        near, other = (self._known @ alone).max(), (self._others @ alone).max(initial=0)
        is_far = near < self.bar and not get_close_matches(word, self._familiar, 1, _TYPO)
        return bool(other > near + _MARGIN or (is_far and 1 - whole @ rest > _SHIFT))

    @cached_property
    def bar(self) -> float:
        """How similar a new word must be to a known one."""
        row = {word: i for i, word in enumerate(self.scope.words)}
        rare = self._known[[row[word] for word in self.scope.rare]]
        near = np.sort(rare @ self._known.T)[:, -2:-1]  # The very nearest is the word itself.
        allowed = int(_FALSE_DECLINES * self.scope.questions)
        return float(np.sort(near.ravel())[allowed:].min(initial=_SYNONYM))

    @cached_property
    def _known(self) -> np.ndarray:
        return self._embed(self._familiar)

    @cached_property
    def _others(self) -> np.ndarray:
        topics, trained = self._embed(_OTHER_TOPICS), self._known[: len(self.scope.words)]
        return topics[(topics @ trained.T).max(axis=1, initial=0) < _SYNONYM]
