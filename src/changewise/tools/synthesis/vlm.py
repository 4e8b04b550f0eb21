"""Stage 1 by a vision-language model, which looks at the ground and says what could change."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from changewise.data_modules.files.images import for_display
from changewise.errors import ChangewiseError
from changewise.language.facts import PLACES
from changewise.tools.chat import ChatClient, Image, Reply, Request, Structured, quote
from changewise.tools.synthesis.generator import Generator
from changewise.tools.synthesis.plan import Change, Plan

_MAX_CHANGES = 3
#: The commonest kinds are offered. A longer list only confuses a model.
_MAX_KINDS = 30
#: How often an image is asked about again, while the replies cannot be read.
_RESAMPLES = 3
_PROMPT = """\
This is a satellite or aerial image. Imagine a later image of the same place, in which some \
of the ground has changed. The kinds of change that occur in this region are: {kinds}.

Propose up to {most} changes that are plausible here, the largest first. Consider what covers the \
ground now, and what is near it: water spreads from rivers and over low fields, and building \
follows roads and towns.

Reply in JSON with a list "changes". Each has "kind", one of those above; "place", one of \
{places}; and "description", a few words on what that ground looks like afterwards."""


def plan_by_model(
    plans: Iterable[Plan], generator: Generator, client: ChatClient
) -> Iterator[Plan]:
    """The model chooses kinds and places. The decoys stay, and find room around those."""
    knowledge = generator.knowledge
    shown = sorted({kind for donor in knowledge.donors for kind in donor.shares})
    common = sorted(shown, key=lambda kind: -knowledge.pixels.get(kind, 0))
    kinds = {generator.material.name_of(kind): kind for kind in common[:_MAX_KINDS]}
    form, (asked, plans) = _form(tuple(kinds)), tee(plans)
    sent, requests = tee(_request(p, generator, kinds, form) for p in asked)
    replies = zip(requests, client.ask_all(sent), strict=True)
    for plan, (request, reply) in zip(plans, replies, strict=True):
        changes = (_change(said, kinds) for said in _proposal(request, reply, client))
        decoys = (change for change in plan.changes if change.is_decoy)
        yield replace(plan, changes=(*changes, *decoys), planner="model")


def _proposal(request: Request[Any], reply: Reply[Any], client: ChatClient) -> list[Any]:
    while reply.status == "unreadable" and request.repeat < _RESAMPLES:
        request = replace(request, temperature=0.7, repeat=request.repeat + 1)
        reply = client.ask(request)
    if reply.value is None:
        raise ChangewiseError(
            f"{client.config.model} gave no plan for an image: {quote(reply.text[:200])}. Mend "
            "that and repeat the command to go on, choose another model, or leave out --planner."
        )
    return reply.value.changes


def _form(names: tuple[str, ...]) -> Any:
    literal: Any = Literal
    fields: Any = {"kind": literal[names], "place": literal[PLACES], "description": str}
    change: Any = create_model("PlannedChange", __base__=Structured, **fields)
    changes: Any = Annotated[list[change], Field(min_length=1, max_length=_MAX_CHANGES)]
    return create_model("ChangePlan", __base__=Structured, changes=changes)


def _request(plan: Plan, generator: Generator, kinds: Iterable[str], form: Any) -> Request[Any]:
    prompt = _PROMPT.format(
        kinds=", ".join(map(quote, kinds)),
        most=_MAX_CHANGES,
        places=", ".join(map(quote, PLACES)),
    )
    image = Image.from_array(for_display(generator.background(plan)[1].before))
    return Request((image, prompt), form)


def _change(said: Any, kinds: dict[str, int]) -> Change:
    description = said.description.encode(errors="replace").decode()[:200]
    return Change(kind=kinds[said.kind], place=said.place, description=description)
