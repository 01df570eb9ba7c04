"""The moods that light or colour carry, and the edit that reverses each. English only."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vlmgauge.v1.corruption_pb2 import EditRegionRequest as Request


class Mood(NamedTuple):
    element: str
    opposite: str
    reversal: "Request.Operation.ValueType"
    words: str
    """A pattern for the ways in which a rationale cites it."""


_LIGHT = r"(?:lighting|light(?! bulb)|atmosphere|mood|ambi[ae]nce|scene|setting|image|day)"
_COLOUR = r"(?:colou?rs|hues|tones|palette|colou?r (?:palette|scheme))"


def _describing(adjectives: str, nouns: str) -> str:
    """Only of the whole picture: "a dark jacket" is an object, and no mood."""
    before = rf"(?:{adjectives})(?:(?:,| and) [\w-]+)? {nouns}"
    after = rf"{nouns} (?:is|are) (?:very |quite |too |more )?(?:{adjectives})"
    return f"{before}|{after}"


MOODS = (
    Mood(
        "bright light",
        "dim, gloomy light",
        Request.OPERATION_DARKEN,
        _describing("bright|sunny|sunlit", _LIGHT) + "|sunlight|sunshine|(?:well|brightly)[- ]lit",
    ),
    Mood(
        "dim light",
        "bright daylight",
        Request.OPERATION_BRIGHTEN,
        _describing("dark|dim|gloomy|low", f"(?:{_LIGHT}|{_COLOUR})")
        + "|darkness|(?:dimly|poorly)[- ]lit",
    ),
    Mood(
        "vivid colors",
        "shades of grey",
        Request.OPERATION_DESATURATE,
        _describing("vibrant|vivid|bright|bold|rich|saturated|colou?rful", _COLOUR)
        + r"|colou?rful (?:image|scene)|(?:image|scene)[\w ]{0,20} is (?:\w+ )?colou?rful",
    ),
    Mood(
        "muted colors",
        "vivid colors",
        Request.OPERATION_SATURATE,
        _describing("muted|dull|faded|pale|drab|desaturated|washed[- ]out", _COLOUR),
    ),
    Mood(
        "warm orange light",
        "cold blue light",
        Request.OPERATION_COOL,
        _describing("warm|golden", f"(?:lighting|light|glow|{_COLOUR})") + "|sunset|sunrise",
    ),
    Mood(
        "cold blue light",
        "warm orange light",
        Request.OPERATION_WARM,
        _describing("cool|cold|icy", f"(?:lighting|light|glow|{_COLOUR})"),
    ),
)
_OPPOSITES = tuple(zip(MOODS[::2], MOODS[1::2], strict=True))
_DENIAL = re.compile(r"(?:\b(?:no|not|without|lacks?|lacking|absence)|n't)(?: \w+){0,2} $", re.I)
_DENIAL_REACH = 40


def mood_named(element: str) -> Mood | None:
    return next((mood for mood in MOODS if mood.element == element), None)


def moods_in(text: str) -> Iterator[tuple[Mood, re.Match[str]]]:
    """Each mention of a mood. One that is denied, as in "not well lit", cites its opposite."""
    for pair in _OPPOSITES:
        for mood, opposite in (pair, pair[::-1]):
            for mention in re.finditer(rf"\b(?:{mood.words})\b", text, re.IGNORECASE):
                denied = _DENIAL.search(text[: mention.start()][-_DENIAL_REACH:])
                yield opposite if denied else mood, mention
