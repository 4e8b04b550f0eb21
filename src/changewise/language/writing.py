"""What in a text is not its words, and the scripts that put no spaces between words."""

import re
import unicodedata

#: One character of Chinese, Japanese, Thai, Lao, Burmese or Khmer.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u1049\u104c-\u109f\u1780-\u17d3\u17e0-\u17e9\u3005-\u3007\u3041-\u30fa"
    "\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]"
)
#: A word of Hindi, Tamil or their kin, whose vowel signs Python does not take for letters.
INDIC_WORD = "[\u0900-\u0963\u0966-\u0dff]+"
#: The second width that East Asian keyboards give to digits, letters and punctuation.
_WIDE = re.compile("[\uff01-\uff9f]+")
_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\(B"  # a terminal's codes
    r"|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]"
)
_MARKUP = re.compile(
    r"\*{2,}|(?!(?<=[A-Za-z0-9])\*[A-Za-z0-9]|(?<=\d )\* \d)\*"  # but for a*b and 3 * 4
    r"|(?<!\w)_+(?=[^\W_])|(?<=[^\W_])_+(?!\w)|~~|•|(?<!\S)#+(?= )|</?(?:b|i|s|em|strong)>"
    r"|<\|\w+\|>"  # a chat model's end token
)


def visible(text: str) -> str:
    """Without colour codes, control characters, or space at either end."""
    return (text if text.isprintable() else _INVISIBLE.sub("", text)).strip()


def tidy(text: str) -> str:
    """Undo what pasting does: also split accents, and odd spaces or line breaks."""
    return " ".join(unicodedata.normalize("NFC", visible(text)).split())


def unmarked(text: str) -> str:
    """A text as it reads, without Markdown's emphasis, headings and bullets."""
    text = unicodedata.normalize("NFC", _MARKUP.sub("", visible(text)))
    return _WIDE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
