"""One client for chat models, behind an OpenAI-compatible endpoint or loaded locally."""

from changewise.language.chat.client import ChatClient
from changewise.language.chat.config import ChatConfig
from changewise.language.chat.messages import Image, Reply, Request, Structured, quote

__all__ = ["ChatClient", "ChatConfig", "Image", "Reply", "Request", "Structured", "quote"]
