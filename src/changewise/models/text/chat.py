"""The tokens that stand round a question: a model's own chat template, or plain Q and A."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from jinja2 import TemplateError

from changewise.models.text.vocabulary import Codec

_QUESTION, _ANSWER = "QUESTION-HERE", "ANSWER-HERE"
#: Some templates write today's date, and a stored model's answers must not depend on that.
_FIXED_DATE = "{% macro strftime_now(form) %}1 January 2025{% endmacro %}"


@dataclass(frozen=True)
class Turn:
    """A sequence is `opening`, the pair, `ask` and a question, `reply`, `space` and an answer.

    `end` closes the answer. Users' text is never tokenised together with the template's, so it
    cannot spell a control token.
    """

    opening: list[int]
    ask: str
    reply: list[int]
    space: str
    end: int

    @classmethod
    def plain(cls, codec: Codec) -> Self:
        return cls([codec.start], "\nQ: ", codec.encode("\nA:"), " ", codec.end)

    @classmethod
    def from_template(cls, tokenizer: Any) -> Self:
        def ids(text: str) -> list[int]:
            return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False)

        opening, _, rest = _conversation(tokenizer).partition(_QUESTION)
        reply, found, closing = rest.partition(_ANSWER)
        if not found:
            raise ValueError("its chat template leaves out a turn. Set model.qa.chat=false")
        ends = [token for token in ids(closing) if token in tokenizer.added_tokens_decoder]
        end = next(iter(ends), tokenizer.eos_token_id)
        return cls(ids(opening), "\n", ids(reply.rstrip(" ")), " " * reply.endswith(" "), end)


def _conversation(tokenizer: Any) -> str:
    """One exchange, in its shortest form: an empty system turn keeps a long default one out."""
    turns = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
    options = {"tokenize": False, "chat_template": _FIXED_DATE + tokenizer.get_chat_template()}
    forms = [tokenizer.apply_chat_template(turns, **options)]
    with suppress(TemplateError):  # Not all have a system turn.
        system = {"role": "system", "content": ""}
        forms.append(tokenizer.apply_chat_template([system, *turns], **options))
    return min(forms, key=len)
