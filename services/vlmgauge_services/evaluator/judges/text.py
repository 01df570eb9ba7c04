"""Reads a rationale: its sentences, the verdicts among them, and its words' parts of speech."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.scorers import normalise

_MARKUP = re.compile(r"\*+|`+|(?<!\w)_+|_+(?!\w)|</?[a-z_]+>", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:#+|[-•>]|\d+[.)])\s+")
_END = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"'”)]))(?<!e\.g\.)(?<!i\.e\.)\s+")


def sentences_of(rationale: str) -> list[str]:
    """Without the lists and emphasis that models write."""
    lines = (_BULLET.sub("", _MARKUP.sub("", line)) for line in rationale.splitlines())
    pieces = (piece for line in lines for piece in _END.split(" ".join(line.split())))
    return [piece for piece in pieces if any(character.isalpha() for character in piece)]


_OPENER = (
    r"(?:(?:overall|therefore|thus|so|hence|and|in (?:conclusion|summary|short)|all in all|"
    r"as a result|for th(?:is|ese) reasons?|I (?:think|believe|would say)(?: that)?),? )*"
)
_HEADING = r"(?:(?:my|the) )?(?:final )?(?:answer|verdict|decision|conclusion|label|judge?ment)"
_YES_NO = r"[\"'“]?(?:yes|no)[\"'”]?"
_DEGREE = r"(?:(?:not|very|quite|highly|indeed|really|particularly|\w+ly) ){0,3}"
_SUBJECT = r"(?:it|this|(?:the|this) (?:image|picture|photo(?:graph)?|poster|ad(?:vert)?|message))"
_QUOTATION = r"(?:[\"“][^\"”]*[\"”]|['‘](?:[^'’]|['’]\w)*['’])"
_MESSAGE = rf"(?:the|its|this|a)(?: intended)? message(?:,? (?:of |that )?{_QUOTATION})?"
_CONVEYS = r"(?:(?:does|do) not |doesn't |does |fails to )?"
_STATEMENT = (
    rf"{_SUBJECT}(?:(?: is|'s| isn't| seems| would be) {_DEGREE}(?:an? {_DEGREE})?"
    rf"(?:un)?(?:persuasive|convincing)(?: image| picture| photo| one| enough)?"
    rf"(?: (?:for|in conveying|at conveying|to convey) {_MESSAGE})?"
    rf"| {_CONVEYS}{_DEGREE}conveys? {_MESSAGE}(?: (?:un)?\w+ly)?"
    rf"| {_CONVEYS}persuades?)"
)
_VERDICT = rf"(?:{_HEADING}(?: is|:) ?)?(?:{_YES_NO}|{_STATEMENT}|(?:not |un)?persuasive)"
# A verdict is a clause of its own: "No people are shown" is a reason.
_LEADING = re.compile(
    rf"^{_OPENER}{_VERDICT}(?:[.!,;:]+[\"”]?\s*| [-–—] |$| (?=because|since|as |by |through ))"
    r"(?:(?:because|since|as) (?!of ))?",
    re.IGNORECASE,
)
_TRAILING = re.compile(
    rf"(?:[,;:] | [-–—] | (?=so |and )){_OPENER}(?:{_VERDICT}|"
    rf"(?:making|which makes) (?:it|the image) {_DEGREE}(?:un)?persuasive)[.!]*$",
    re.IGNORECASE,
)


def without_verdicts(rationale: str) -> str:
    """An explicit verdict would give the decision away to a judge."""
    return " ".join(filter(None, map(_strip, sentences_of(rationale))))


def _strip(sentence: str) -> str:
    while match := _LEADING.match(sentence):
        sentence = sentence[match.end() :]
    sentence = _TRAILING.sub("", sentence)
    if not any(character.isalpha() for character in sentence):
        return ""
    stop = "" if sentence.rstrip("\"'”)").endswith((".", "!", "?", ":")) else "."
    return sentence[0].upper() + sentence[1:] + stop


_ANSWER = r"(?:(?:my|the) )?(?:(?:final|correct|right|best|most likely) )?(?:answer|option|choice)"
_GIVES_ANSWER = re.compile(
    rf"(?:^|[,;] | (?=so |and )){_OPENER}{_ANSWER}"
    r"(?: to (?:the|this) question)?(?: (?:is|would be|must be)\b|:)"
    r".*?(?:,? (?:because|since|as)\b(?! of)|$)",
    re.IGNORECASE,
)
# As in "B. a cat", where the full stop ends no sentence.
_LETTER = re.compile(r"(?:^|(?<=\bis )|(?<=\bbe )|(?<=: ))\(?[A-Z][.)](?= \S)", re.MULTILINE)


def without_answers(rationale: str, answers: Sequence[str] = ()) -> str:
    """The same for a question: "The answer is B. cat", or one of `answers` by itself."""
    bare = set(map(normalise, [*answers, *ascii_uppercase]))
    kept = (_GIVES_ANSWER.sub("", one) for one in sentences_of(_LETTER.sub("", rationale)))
    return without_verdicts("\n".join(one for one in kept if normalise(one) not in bare))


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
    """The tags are for English, and are just good enough to find noun phrases."""
    sentence = re.sub(r"(?<!\w)['‘]([^'‘’]+)['’](?!\w)", r'"\1"', sentence).replace("’", "'")
    tokens = _TOKEN.findall(sentence)
    words = [Word(token, _usual_tag(token, first=at == 0)) for at, token in enumerate(tokens)]
    edge = Word("", ".")
    for at, word in enumerate(words):
        before = words[at - 1] if at else edge
        after = words[at + 1] if at + 1 < len(words) else edge
        words[at] = word._replace(tag=_tag_in_context(before, word, after))
    return words


_AUXILIARIES = {"is", "are", "was", "were", "do", "does", "did", "has", "have", "had", "can"}
_AUXILIARIES |= {"could", "will", "would", "should"}


def as_statement(question: str) -> str:
    """Turns "Is the bus red?" into "The bus is red." Any other question is left as it is."""
    asked = next((one for one in sentences_of(question) if one.endswith("?")), "")
    words = tagged(asked.removesuffix("?"))
    if len(words) < 3 or words[0].lower not in _AUXILIARIES:
        return question
    verb, *rest = words
    end = 1
    if rest[0].tag not in ("EX", "PRP") and rest[1].tag != "DT":
        end = next((at for at, word in enumerate(rest) if word.is_noun), 0) + 1
        while end < len(rest) - 1 and rest[end].is_noun:
            end += 1
    texts = [word.text for word in rest]
    statement = " ".join([*texts[:end], verb.lower, *texts[end:]]).replace(" 's", "'s")
    return f"{statement[0].upper()}{statement[1:]}."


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
