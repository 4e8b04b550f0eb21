"""One client serves all chat models, at an OpenAI-compatible endpoint or loaded locally.

The roles are `writer`, `judge`, `captioner` and `planner`. A key is sent only to its role's
endpoint, and one of 8 characters or more is blanked out of the server's replies. A judge of
annotations with no endpoint of its own uses the writer's endpoint and key. No `OPENAI_` variable is
used, and a URL may hold no password or query.

Models see the first three bands as 8-bit RGB, so for images with more, name red, green and blue in
`data.bands`. Text enters a prompt as an escaped JSON string, so it cannot start a new chat message.
A weak model may still obey instructions inside it.
"""

from changewise.tools.chat.client import ChatClient
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import Image, Reply, Request, Structured, quote

__all__ = ["ChatClient", "ChatConfig", "Image", "Reply", "Request", "Structured", "quote"]
