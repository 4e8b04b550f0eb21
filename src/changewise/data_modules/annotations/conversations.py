"""The turns of a conversation, as LLaVA and chat templates write them."""

import re
from typing import Any

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.fields import by_word
from changewise.data_modules.annotations.references import is_image_path
from changewise.language.writing import visible

_SPEAKERS = by_word(user="human user", assistant="gpt assistant model bot", system="system")
_IMAGE_MARKER = re.compile(r"<img>.*?</img>|<\|?/?(?:image|img)[\w -]*\|?>", re.IGNORECASE)
#: A prompt for a caption asks for a description, in these words alone. Any other may narrow it.
_CAPTION_PROMPT = re.compile(
    r"(?=.*\b(?:describe|description|caption|summari[sz]e)\b)(?:(?:describe|description|caption"
    r"|summari[sz]e|please|can|could|you|briefly|brief|short|give|write|provide|generate|a|an|the"
    r"|these|this|both|two|of|in|for|between|what|has|that|have|occurred|main|changes?|changed"
    r"|differences?|images?|pictures?|scenes?|pair|remote|sensing|satellite|one|sentence|all|any"
    r"|visible|observed|key|major|overall|significant|notable|given|aerial|bitemporal"
    r"|before and after) )+"
)


def speaker(turn: Any) -> str | None:
    """One of user, assistant and system, or None for what is not a turn."""
    return _SPEAKERS.get(str(_part(turn, "from", "role")).strip().lower())


def exchanges(turns: Any) -> list[tuple[str, str]]:
    """Each prompt with its reply, without the image markers."""
    if not isinstance(turns, list) or not all(map(speaker, turns)):
        raise BadRecord('its conversation is not a list of turns "from" human and gpt')
    turns = [turn for turn in turns if speaker(turn) != "system"]
    if list(map(speaker, turns)) != ["user", "assistant"] * max(len(turns) // 2, 1):
        raise BadRecord("its turns do not alternate between human and gpt")
    texts = [_text(_part(turn, "value", "content")) for turn in turns]
    return list(zip(texts[::2], texts[1::2], strict=True))


def image_paths(turns: list[Any]) -> list[str]:
    """The paths in chat messages whose content is a list of parts."""
    contents = (_part(turn, "value", "content") for turn in turns)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    values = (value for part in parts if isinstance(part, dict) for value in part.values())
    return list(filter(is_image_path, values))


def asks_for_caption(prompt: str) -> bool:
    words = "".join(f"{word} " for word in re.findall(r"\w+", prompt.lower()))
    return bool(_CAPTION_PROMPT.fullmatch(words)) if words else "?" not in prompt


def _part(turn: Any, *names: str) -> Any:
    items = turn.items() if isinstance(turn, dict) else ()
    return next((value for name, value in items if value is not None and name.lower() in names), {})


def _text(content: Any) -> str:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = " ".join(str(part) for part in parts if part)
    if type(content) not in (str, int, float):
        raise BadRecord('a turn has no text under "value"')
    return " ".join(_IMAGE_MARKER.sub(" ", visible(str(content))).split())
