"""Text to token ids and back: a vocabulary learned from the data, or a language model's own."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, Self

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

#: The limit on a text's tokens where none is set, unless the training texts need more.
USUAL_TOKENS = 80


class Codec(Protocol):
    start: int
    end: int

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


def token_limit(texts: Iterable[str], codec: Codec | None) -> int:
    """Room for the longest text and its end, also once a flip has lengthened its directions."""
    longest = max((len(codec.encode(f" {text}")) for text in texts if codec), default=0)
    return max(USUAL_TOKENS, longest + longest // 4)


class Vocabulary:
    """Byte-level subwords, so no text is out of vocabulary.

    The start and end ids lie past the subwords, where no text can spell them.
    """

    def __init__(self, serialised: str) -> None:
        self.serialised = serialised
        try:
            self._tokenizer = Tokenizer.from_str(serialised)
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(f"the vocabulary cannot be read ({error})") from error
        self.start = self._tokenizer.get_vocab_size()
        self.end = self.start + 1
        self.size = self.end + 1

    @classmethod
    def learn(cls, texts: Iterable[str], size: int) -> Self:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        trainer = trainers.BpeTrainer(
            vocab_size=size, min_frequency=2, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer.to_str())

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode([i for i in ids if i < self.start]).strip()


class PretrainedCodec:
    """A language model's tokenizer. Text that spells a control token stays text."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer  # slow, and a config is checked without it

        self.tokenizer = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, split_special_tokens=True
        )
        self.end: int = self.tokenizer.eos_token_id
        if self.end is None:
            raise ValueError("its tokenizer has no end-of-text token")
        start = self.tokenizer.bos_token_id
        self.start: int = self.end if start is None else start

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True).strip()
