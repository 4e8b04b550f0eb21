"""`vlm` asks a general vision-language model, zero-shot, one thing at a time.

With the controls, a pair costs three caption requests and two for each question, so try `--limit`
first. An unreadable reply is scored as empty text. A general model does not know a dataset's
wording, so overlap scores undervalue it. Have its captions judged too.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from torch import Tensor

from changewise.data_modules.files.images import for_display
from changewise.data_modules.mixture import Mixture
from changewise.errors import ChangewiseError
from changewise.evaluation.baselines.base import Baseline
from changewise.records import Prediction, Task
from changewise.tools.chat import ChatClient, Image, Request
from changewise.tools.judge.captioner import Prompting, require_colours, unreadable_error


class Vlm(Baseline):
    """An unreadable reply is scored as empty text. A failed request says nothing of the model."""

    name = "vlm"

    def __init__(
        self,
        data: Mixture,
        tasks: Collection[Task],
        client: ChatClient,
        prompting: Prompting,
        captioner: dict[str, Any],
    ) -> None:
        super().__init__(data, tasks)
        for dataset in data.datasets:
            require_colours(dataset)
        self._client, self._prompting = client, prompting
        self._statuses: Counter[str] = Counter()
        self.about["captioner"] = captioner

    def say(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]], threshold: float
    ) -> list[Prediction]:
        replies = list(self._client.ask_all(self._requests(before, after, questions)))
        self._statuses.update(reply.status for reply in replies)
        if replies and not self._statuses["ok"]:
            raise unreadable_error(self._client, replies[0], "caption or answer")
        if failed := self._statuses["failed"]:
            raise ChangewiseError(
                f"{self._client.config.model} failed on {failed:,} of the requests, so there is no "
                "score. Run this again: the other replies are cached."
            )
        # Each form has one field, the text.
        texts = (next(iter(reply.value))[1] if reply.value else "" for reply in replies)
        return [
            Prediction(
                caption=next(texts) if "caption" in self.tasks else None,
                answers=[next(texts) for _ in row],
            )
            for row in questions
        ]

    def notes(self) -> list[str]:
        about = (
            f"This text is the vlm baseline's: {self._client.config.model}, zero-shot. Whether it "
            "was trained on these pairs cannot be checked."
        )
        gaps = (
            f"Of the captioner's {self._statuses.total():,} replies, "
            f"{self._statuses['unreadable']:,} were unreadable. They count as empty text."
        )
        return [about, gaps] if self._statuses["unreadable"] else [about]

    def _requests(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]]
    ) -> Iterator[Request[Any]]:
        context = self._prompting.context or ""
        for *dates, row in zip(before, after, questions, strict=True):
            earlier, later = (
                Image.from_array(for_display(d.permute(1, 2, 0).numpy())) for d in dates
            )
            if "caption" in self.tasks:
                yield self._prompting.request(earlier, later, context)
            yield from (self._prompting.question(earlier, later, text) for text in row)
