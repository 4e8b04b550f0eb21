"""Prompting a vision-language model for each pair's caption, in both orders of the dates."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from changewise.console import track
from changewise.data_modules.images import for_display
from changewise.data_modules.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.evaluation.judge.prompts import context_of, contexts, render
from changewise.language.chat import ChatClient, Image, Reply, Request, Structured
from changewise.metrics.results import Result, Results, Said


def _has_words(text: str) -> str:
    if not text.strip():
        raise ValueError("the caption is empty")
    return text.strip()


class Description(Structured):
    caption: Annotated[str, AfterValidator(_has_words)]


@dataclass(frozen=True)
class Prompting:
    """`context` is its text, or None to choose it by each pair's C3-Bench folder.

    `backward` shows the later date first, and says so. It moves the images and keeps the
    question, whereas swapping the dates asks for the opposite change.
    """

    context: str | None
    backward: bool = False
    tagged: bool = False

    def request(self, earlier: Image, later: Image, context: str) -> Request[Description]:
        dates = [("[image_t0]", earlier), ("[image_t1]", later)]
        parts: list[str | Image] = []
        for tag, image in reversed(dates) if self.backward else dates:
            parts += [tag, image] if self.tagged else [image]
        prompt = render("caption", context=context, backward=self.backward, tagged=self.tagged)
        return Request((*parts, prompt), Description)

    def requests(self, tiles: Sequence[Tile]) -> Iterator[Request[Description]]:
        """Two a pair: the true order, then the dates swapped."""
        for tile in tiles:
            pixels, context = tile.read(), self.context
            before, after = (
                Image.from_array(for_display(d)) for d in (pixels.before, pixels.after)
            )
            if context is None:
                context = contexts()[context_of(tile.pair.before)]
            yield self.request(before, after, context)
            yield self.request(after, before, context)


def caption_pairs(client: ChatClient, tiles: Sequence[Tile], prompting: Prompting) -> Results:
    """A caption that was unreadable or failed is left as None, and counted in the notes."""
    replies = list(track(client.ask_all(prompting.requests(tiles)), "Captioning", 2 * len(tiles)))
    captions = [reply.value.caption if reply.value else None for reply in replies]
    if not any(captions[::2]):
        raise ChangewiseError(
            f"{client.config.model} gave no readable caption. Its first reply: "
            f"{replies[0].text[:300]!r}. Check that it reads images."
        )
    items = [
        Result(
            tile.id,
            tile.pair.scene,
            references=[reference.text for reference in tile.captions],
            said=Said(caption),
            swapped_caption=swapped,
        )
        for tile, caption, swapped in zip(tiles, captions[::2], captions[1::2], strict=True)
    ]
    return Results(items, notes=_notes(replies))


def _notes(replies: Sequence[Reply[Description]]) -> list[str]:
    counts = Counter(reply.status for reply in replies)
    if counts["ok"] == len(replies):
        return []
    return [
        f"Of the captioner's {len(replies):,} replies, {counts['unreadable']:,} were unreadable "
        f"and {counts['failed']:,} failed."
    ]
