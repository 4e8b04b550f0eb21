"""A question in other words, by swapping phrases that mean the same of a before/after pair."""

import re
from random import Random

from changewise.language.generation.phrases import sentence

_IMAGES = ("image", "picture", "photo", "shot", "view")
_EARLIER = ("earlier", "first", "older", "initial", "original", "before", "old")
_LATER = ("later", "second", "newer", "more recent", "latest", "after", "final")
_AT_FIRST = (
    "at first", "originally", "initially", "to begin with", "at the start", "at the outset",
    "at the first date", "at the earlier date", "beforehand", "in the earlier image",
    "in the first image", "back then", "in the past", "by the first date",
    "at the time of the first image",
)  # fmt: skip
_MEANWHILE = (
    "between the two dates", "between the dates", "between the before and after images",
    "between the two images", "over time",
    "since the first image", "since the earlier date", "in the meantime", "during this period",
    "from the first image to the second",
)  # fmt: skip
#: Any phrase of a group can stand for any other.
_ALIKE: tuple[tuple[str, ...], ...] = (
    _IMAGES,
    tuple(f"{image}s" for image in _IMAGES),
    ("this area", "this site", "this place", "this land", "this scene", "this plot"),
    ("did the area", "did the site", "did the place", "did the neighbourhood"),
    ("road", "street", "roadway"),
    ("roads", "streets", "roadways"),
    ("track", "trail", "path"),
    ("building", "structure"),
    ("a building", "at least one building", "a building of any kind", "any building"),
    ("a road or track", "a street or dirt track", "any kind of road or track"),
    ("buildings", "structures", "houses or other buildings"),
    ("houses", "homes", "dwellings"),
    ("woodland", "forest", "tree cover"),
    ("a stand of trees", "a group of trees", "a wooded patch", "some forest"),
    ("land cover", "ground cover", "cover type", "type of surface", "kind of terrain"),
    ("built", "constructed"),
    ("cleared", "cleared", "cleared away", "removed"),
    ("newly built", "brand new", "recently added"),
    ("cut down", "felled", "chopped down", "logged"),
    ("removed", "taken away", "taken out", "done away with"),
    ("appeared", "shown up", "been added", "been put in"),
    ("the main", "the dominant", "the predominant", "the chief", "the principal"),
    ("dominated", "prevailed", "was commonest", "took up the most space"),
    ("most of", "the bulk of", "the majority of", "the largest part of"),
    ("mostly", "mainly", "largely"),
    ("what kind of", "what sort of", "what type of"),
    ("is there", "can you see", "do you see", "can you spot"),
    ("are there", "can you make out", "can one see"),
    ("was there", "could you see", "did this place have"),
    ("were there", "could one see", "did this site have"),
    ("percentage", "share", "proportion", "fraction"),
    ("roughly", "approximately"),
)
_GROUP = {phrase: group for group in _ALIKE for phrase in group}
_IMAGE = f"(?= (?:{'|'.join(_IMAGES)})\\b)"
#: Swapped first, since their replacements hold words that are swapped in turn.
_TIMES = {
    re.compile(rf"\b(?:{'|'.join(_AT_FIRST)})(?=[?.])|(?<!than )\bbefore(?=[?.])"): _AT_FIRST,
    re.compile(rf"\b(?:{'|'.join(_MEANWHILE)})(?=\?)"): _MEANWHILE,
    re.compile(rf"(?<=the )(?:earlier|first){_IMAGE}"): _EARLIER,
    re.compile(rf"(?<=the )(?:later|second){_IMAGE}"): _LATER,
}
_PHRASE = re.compile(rf"(?<![\w-])(?:{'|'.join(sorted(_GROUP, key=len, reverse=True))})(?![\w-])")
_ENDS_IN_TIME = re.compile(rf"(.+) ({'|'.join((*_AT_FIRST, *_MEANWHILE))})\?")
#: A question with one of these is about change, so naming the interval adds nothing to it.
_OF_CHANGE = re.compile(r"\b(?:new|newly|appeared|added|removed|cleared|cut down|changed)\b")
_OF_TIME = re.compile(r"\b(?:between|since|before|first|earlier|later|second|already|time)\b")
_TIME = rf"(?P<time> (?:{'|'.join((*_AT_FIRST, *_MEANWHILE))}|before))?\?"
_THING = r"(?P<thing>(?:\w+ ){0,4}?\w+)(?<! or)(?<! not)(?<! already)(?<! never)"
#: A form of question, and other forms that ask the same.
_FORMS = {
    r"does the (?P<image>\w+ image) (?:already )?show (?P<thing>.+)\?": (
        "is there {thing} in the {image}?", "in the {image}, is {thing} visible?",
        "looking only at the {image}, is there {thing}?", "does the {image} contain {thing}?",
    ),
    rf"(?:was|were) there {_THING} (?:in the earlier image|at first)\?": (
        "did the area start out with {thing}?", "did this place have {thing} originally?",
        "{thing} in the first image?", "does the earlier image show {thing}?",
    ),
    rf"(?:was|were|has|have) {_THING} (?:been )?(?P<verb>built|cleared|removed|cut down){_TIME}": (
        "has anyone {verb} {thing}{time}?", "have they {verb} {thing}{time}?",
        "did {thing} get {verb}{time}?", "is there evidence of {thing} being {verb}{time}?",
    ),
    rf"(?:has|have) {_THING} appeared{_TIME}": (
        "did the area gain {thing}{time}?", "have they added {thing}{time}?",
        "did {thing} turn up{time}?",
    ),
    rf"did the area lose {_THING}{_TIME}": (
        "have any {thing} disappeared{time}?", "any loss of {thing}{time}?",
        "are there fewer {thing} in the later image?",
        "are some {thing} from the first image gone in the second image?",
    ),
    rf"what covered most of {_THING}{_TIME}": (
        "what was {thing} mostly covered with{time}?", "what did {thing} mostly consist of{time}?",
        "what made up most of {thing}{time}?", "what took up most of {thing}{time}?",
    ),
    rf"what was most of {_THING}{_TIME}": (
        "what did {thing} mostly use to be?", "what kind of land was {thing}, mostly,{time}?",
        "what was {thing} mostly made of{time}?", "what mostly filled {thing}{time}?",
    ),
    rf"what (?:is|was) the main {_THING}{_TIME}": (
        "name the main {thing}{time}.", "main {thing}{time}?",
        "give the most common {thing}{time}.", "which {thing} was the most widespread{time}?",
    ),
}  # fmt: skip
_LEAD_INS = (
    "tell me, ", "please tell me: ", "looking at these images, ", "comparing the two images, ",
    "I need to know: ", "quick question, ", "as far as you can see, ", "for my report, ",
    "could you check: ",
)  # fmt: skip


def paraphrase(question: str, rng: Random) -> str:
    """The same question, so that its answer still holds. One in another language barely changes."""
    text = question[:1].lower() + question[1:]
    for form, others in _FORMS.items():
        if (parts := re.fullmatch(form, text)) and rng.random() < 0.6:
            text = rng.choice(others).format(**parts.groupdict(""))
            break
    if _OF_CHANGE.search(text) and not _OF_TIME.search(text) and rng.random() < 0.4:
        text = re.sub(r"\?$", f" {rng.choice(_MEANWHILE)}?", text)
    for pattern, phrases in _TIMES.items():
        text = pattern.sub(rng.choice(phrases), text) if rng.random() < 0.7 else text
    if (parts := _ENDS_IN_TIME.fullmatch(text)) and " not " not in text and rng.random() < 0.3:
        text = f"{parts[2]}, {parts[1]}?"
    elif rng.random() < 0.2:
        text = rng.choice(_LEAD_INS) + text
    text = _PHRASE.sub(lambda found: rng.choice((found[0], rng.choice(_GROUP[found[0]]))), text)
    return text.removesuffix("?") if rng.random() < 0.15 else sentence(text)
