"""Prompting a vision-language model for a pair's caption, or for the answer to a question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator

from changewise.console import track
from changewise.data_modules.corpus import Dataset
from changewise.data_modules.files.images import for_display
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.metrics.results import Result, Results, Said
from changewise.tools.chat import ChatClient, Image, Reply, Request, Structured
from changewise.tools.judge.prompts import context_of, contexts, render
from changewise.tools.judge.summary import reply_gaps


def _has_words(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is empty")
    return text.strip()


class Description(Structured):
    caption: Annotated[str, AfterValidator(_has_words)]


class Answer(Structured):
    answer: Annotated[str, AfterValidator(_has_words)]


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
        return Request(self._parts(earlier, later, "caption", context=context), Description)

    def question(self, earlier: Image, later: Image, text: str) -> Request[Answer]:
        return Request(self._parts(earlier, later, "answer", question=text), Answer)

    def _parts(
        self, earlier: Image, later: Image, template: str, **values: str
    ) -> tuple[str | Image, ...]:
        dates = [("[image_t0]", earlier), ("[image_t1]", later)]
        parts: list[str | Image] = []
        for tag, image in reversed(dates) if self.backward else dates:
            parts += [tag, image] if self.tagged else [image]
        return *parts, render(template, backward=self.backward, tagged=self.tagged, **values)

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


def require_colours(data: Dataset) -> None:
    """A model that is shown the wrong bands writes of colours that the ground does not have."""
    if (count := data.decoder.band_count) > 3 and not data.config.bands:
        raise ChangewiseError(
            f"The images in {data.config.root} have {count} bands, and the model is shown three. "
            "Name red, green and blue, counted from 1, as in data.bands=[4,3,2]."
        )


def caption_pairs(client: ChatClient, tiles: Sequence[Tile], prompting: Prompting) -> Results:
    """A caption that was unreadable or failed is left as None, and counted in the notes."""
    replies = list(track(client.ask_all(prompting.requests(tiles)), "Captioning", 2 * len(tiles)))
    captions = [reply.value.caption if reply.value else None for reply in replies]
    if not any(captions[::2]):
        raise unreadable_error(client, replies[0], "caption")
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
    return Results(items, notes=reply_gaps(replies, "captioner"))


def unreadable_error(client: ChatClient, first: Reply[Any], wanted: str) -> ChangewiseError:
    return ChangewiseError(
        f"{client.config.model} gave no readable {wanted}. Its first reply: "
        f"{first.text[:300]!r}. Check that it reads images, and the server's limits."
    )
