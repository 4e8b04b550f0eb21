"""One client for chat models, behind an OpenAI-compatible endpoint or loaded locally."""

from changewise.tools.chat.client import ChatClient
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import Image, Reply, Request, Structured, quote

__all__ = ["ChatClient", "ChatConfig", "Image", "Reply", "Request", "Structured", "quote"]
