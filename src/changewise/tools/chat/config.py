"""Which chat model to ask, and how patiently."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from changewise.errors import ChangewiseError


@dataclass(frozen=True)
class ChatConfig:
    """Without an `endpoint`, `model` is a hub id or a folder, and runs in this process.

    `key_variable` names the environment variable that holds the endpoint's key. `timeout` bounds
    one attempt, from connecting to the last byte. `max_tokens` bounds a reply with its reasoning.
    """

    model: str
    endpoint: str | None = None
    key_variable: str = "CHANGEWISE_API_KEY"
    concurrency: int = 4
    timeout: float = 120
    attempts: int = 6
    max_tokens: int | None = None
    reasoning_effort: str | None = None

    @property
    def name(self) -> str:
        """All that a user chose of what decides the replies."""
        return "@".join(filter(None, [self.model, self.reasoning_effort]))

    @property
    def workers(self) -> int:
        return self.concurrency if self.endpoint else 1

    def __post_init__(self) -> None:
        if not self.model.strip() or "://" in self.model:
            raise ChangewiseError("Give the chat model's name. A URL belongs in the endpoint.")
        for name in ("concurrency", "timeout", "attempts"):
            if not (value := getattr(self, name)) > 0:
                raise ChangewiseError(f"The {name} is {value}. Give a number above 0.")
        if self.endpoint is not None:
            object.__setattr__(self, "endpoint", self._base_url(self.endpoint))
        elif self.reasoning_effort:
            raise ChangewiseError(
                f"{self.model} runs here, and only a server takes a reasoning effort. "
                "Leave it out, or give the model's endpoint."
            )

    def _base_url(self, url: str) -> str:
        # These messages leave the URL out, since it may hold a secret.
        if set(url) & set("@?#"):
            raise ChangewiseError(
                "An endpoint cannot hold a user name, a password or a query, because it is saved "
                f"with the results. Put the key in the environment, as {self.key_variable}."
            )
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not url.isprintable() or " " in url:
            raise ChangewiseError("The endpoint is not a URL. Write it as http://HOST:PORT/v1.")
        return url.rstrip("/").removesuffix("/chat/completions")
