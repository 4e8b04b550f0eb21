"""In a review, a person accepts, edits or rejects a sample of a job's texts.

Accepted and edited texts get the origin `reviewed`, and accepting a rejected text restores it. In
the judge's agreement, a text that needed an edit did not pass. While you edit, Enter saves and
accepts, and Esc cancels. The arrow keys go back or skip. The dataset is also rewritten after a
pause of two minutes.

Decisions are kept when the job is extended, but not if their text changes. To keep them for a job
in a new folder, copy `decisions.jsonl` there once it has started.
"""

import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

from changewise.data_modules.files.images import for_display
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.data_modules.manifests.table import read_manifest
from changewise.errors import ChangewiseError
from changewise.records import IGNORE
from changewise.reports.pictures import TRUE_CHANGE, image_uri, paint_truth
from changewise.tools.annotation.folder import Folder
from changewise.tools.annotation.publish import publish
from changewise.tools.annotation.summary import agreement
from changewise.tools.annotation.texts import Decision, Text, digest


class Review:
    """The sample holds what the judge rejected too, or its agreement could not be measured."""

    def __init__(self, folder: Folder, size: int) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._summary: dict[str, Any] | None = None
        self._decoder = folder.read_job().decoder
        self._pairs = {pair.id: pair for pair in read_manifest(folder.pairs).pairs}
        self._texts = {text.id: text for text in folder.read_texts()}
        shown = [text for text in self._texts.values() if text.passed or text.scores]
        if not shown:
            raise ChangewiseError(f"No text in {folder.path} passed the rules. See rejected.jsonl.")
        by_pair = defaultdict(list)
        for text in sorted(shown, key=lambda text: digest(text.id))[:size]:
            by_pair[text.pair].append(text.id)
        self._sample = [name for names in by_pair.values() for name in names]

    def items(self) -> list[dict[str, Any]]:
        """Without the judge's marks or verdicts, which would sway the reviewer."""
        return [_shown(self._texts[name]) for name in self._sample]

    def pictures(self, index: int) -> dict[str, Any]:
        pair, decoder = self._pairs[self._texts[self._sample[index]].pair], self._decoder
        if pair.mask and pair.mask.parent == self.folder.masks:
            pair = replace(pair, cover=None)
            decoder = replace(decoder, encoding=MaskEncoding({0: 0, 1: 1, IGNORE: IGNORE}))
        with self._lock:
            pixels = decoder.read(pair)
        found = {"before": for_display(pixels.before), "after": for_display(pixels.after)}
        if pixels.mask is not None:
            found["mask"] = paint_truth(pixels.mask, TRUE_CHANGE)
        uris = {name: image_uri(picture) for name, picture in found.items()}
        return {"size": pixels.before.shape[:2], "images": uris}

    def decide(self, index: int, action: str, text: str = "", answer: str = "") -> dict[str, Any]:
        """Save the decision, and give the item as it now stands with the agreement so far."""
        with self._lock:
            shown = self._texts[self._sample[index]]
            decision = None if action == "undo" else _decision(shown, action, text, answer)
            self.folder.set_decision(shown, decision)
            self._summary = None
            self._texts[shown.id] = shown = shown.model_copy(update={"review": decision})
            return {"item": _shown(shown), "review": self.agreement()}

    def agreement(self) -> dict[str, Any]:
        return agreement([text for text in self._texts.values() if text.review])

    def publish(self) -> dict[str, Any]:
        """Rewrite the dataset, unless it has every decision already."""
        with self._lock:
            self._summary = self._summary or publish(self.folder)
            return self._summary


def _decision(shown: Text, action: str, text: str, answer: str) -> Decision:
    """An edit stays with its text, even through a rejection, and is what is then accepted."""
    words = _edit_of(shown)
    if action == "edit":
        words = {"text": text} if shown.answer is None else {"text": text, "answer": answer}
        words = {name: " ".join(value.split()) for name, value in words.items()}
        if not all(0 < len(value) <= MAX_TEXT_CHARACTERS for value in words.values()):
            raise ChangewiseError(f"Write 1 to {MAX_TEXT_CHARACTERS:,} characters, or reject it.")
        if all(getattr(shown, name).split() == value.split() for name, value in words.items()):
            words = {}
    if action in ("accept", "edit"):
        action = "edit" if words else "accept"
    values = {"id": shown.id, "of": shown.fingerprint, "action": action}
    return Decision.model_validate(values | words)


def _edit_of(text: Text) -> dict[str, str]:
    review = text.review
    return review.model_dump(include={"text", "answer"}, exclude_none=True) if review else {}


def _shown(text: Text) -> dict[str, Any]:
    written = text.model_dump(include={"pair", "kind", "text", "answer", "box"})
    return {**written, **_edit_of(text), "action": text.review and text.review.action}
