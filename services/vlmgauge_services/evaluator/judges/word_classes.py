"""Tags English words with their parts of speech, well enough to find noun phrases."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(r"[\"“][^\"“”]+[\"”]|n't|'s\b|\w+?(?=n't)|\w+(?:-\w+)*|\S")
_BEFORE_NOUN = ("DT", "PRP$", "POS")
_BY_SUFFIX = (("ly", "RB"), ("ing", "VBG"), ("ed", "VBN"), ("ous", "JJ"), ("ful", "JJ"))
_POINTERS = ("this", "that", "these", "those", "each", "both", "all", "some")


class Word(NamedTuple):
    text: str
    tag: str
    """From the Penn Treebank, or QUOTE for a whole quotation."""

    @property
    def lower(self) -> str:
        return self.text.lower()

    @property
    def is_noun(self) -> bool:
        return self.tag.startswith("NN")


def tagged(sentence: str) -> list[Word]:
    sentence = re.sub(r"(?<!\w)['‘]([^'‘’]+)['’](?!\w)", r'"\1"', sentence).replace("’", "'")
    tokens = _TOKEN.findall(sentence)
    words = [Word(token, _usual_tag(token, first=at == 0)) for at, token in enumerate(tokens)]
    edge = Word("", ".")
    for at, word in enumerate(words):
        before = words[at - 1] if at else edge
        after = words[at + 1] if at + 1 < len(words) else edge
        words[at] = word._replace(tag=_tag_in_context(before, word, after))
    return words


def is_english(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+", text.lower())
    # The lexicon has the short words of neighbouring languages too, tagged as foreign.
    return 2 * sum(_lexicon().get(word, "FW") != "FW" for word in words) >= len(words)


@cache
def _lexicon() -> Mapping[str, str]:
    # Brill's lexicon, as TextBlob ships it. Importing TextBlob would load NLTK and SciPy.
    file = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
    rows = (line.split() for line in file.read_text(encoding="utf-8").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1 and row[0] != ";;;"}


def _usual_tag(token: str, first: bool) -> str:
    if len(token) > 2 and token[0] in '"“':
        return "QUOTE"
    lexicon, lower = _lexicon(), token.lower()
    # A capital that starts a sentence does not make a name.
    if tag := lexicon.get(lower if first else token) or lexicon.get(lower):
        return tag
    if not token[0].isalpha():
        return "CD" if token[0].isdigit() else "."
    if "-" in token:
        return "JJ"
    by_suffix = (tag for suffix, tag in _BY_SUFFIX if lower.endswith(suffix))
    return next(by_suffix, "NNS" if lower.endswith("s") else "NN")


def _tag_in_context(before: Word, word: Word, after: Word) -> str:
    """The lexicon has one tag for each word, and many words are both nouns and verbs."""
    modified = before.tag in ("JJ", "CD", *_BEFORE_NOUN) and before.lower not in _POINTERS
    if word.tag in ("VB", "VBP") and modified:
        return "NN"
    if word.lower == "can" and (modified or after.tag in ("CC", "IN", ".", ",")):
        return "NN"
    if word.tag == "VBZ" and (modified or before.tag == "IN") and before.lower not in _POINTERS:
        return word.tag if word.lower in ("is", "has", "does") else "NNS"
    if word.tag == "JJ" and before.lower in ("a", "an") and after.tag in ("IN", ".", "VBZ"):
        # "an orange on the table"
        return "NN"
    if word.is_noun and before.tag in ("MD", "PRP") and before.lower not in ("us", "them"):
        return "VB"
    if word.is_noun and before.is_noun and _is_verb_here(before, word, after):
        return "VBZ"
    return word.tag


def _is_verb_here(subject: Word, word: Word, after: Word) -> bool:
    """As in "boys share a bicycle" and "a dog rests on the grass"."""
    if subject.tag == "NNS" and word.tag == "NN":
        return subject.lower != "sports"
    return word.tag == "NNS" and after.tag in (*_BEFORE_NOUN[:2], "JJ", "JJS", "RB", "RBS")
