"""Finds a rationale's visual claims by grammar, for judges too small to list them.

A claim is a thing that is said to be in the picture, or to be missing from it, with its colour,
number and state. How things relate to each other is not claimed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vlmgauge_services.evaluator.judges import vocabulary
from vlmgauge_services.evaluator.judges.text import Word, sentences_of, tagged, without_verdicts

# A heading, and the camera that took the picture.
NOT_SEEN = re.compile(r"^(?:\w+ ){0,2}\w+:(?: |$)|\b(?:at|from|facing|for|towards?) the camera\b")
_MODIFIERS = ("JJ", "JJR", "JJS", "CD", "VBN", "VBG", "VBD")
_DETERMINERS = ("DT", "PRP$", "POS")
_JOINERS = ("and", "but", "while", "whereas", "yet", "although", "though", "because", "since")
_VOWEL_SOUND = re.compile(r"[aeio]|u(?!ni|s[aeu]|te|k)|hour", re.IGNORECASE)
_POINTING = re.compile(r"(?:image|photo|picture|poster|it) (?:highlights|emphasizes) an?$")
_ASIDE = re.compile(r"\b(?:without|with no)\b")
SHOWING = ("depicting", "displaying", "featuring", "portraying", "showcasing", "showing")
_BE = ("is", "are")
_LETTERING = {"caption", "label", "lettering", "read", "reading", "reads", "saying", "says"}
_LETTERING |= {"sign", "slogan", "text", "word", "words"}
_IS_MISSING = re.compile(
    r"never\b|(?:is|are) (?:missing|absent|nowhere|never|(?:not|n't) (?:shown|visible))"
)
_IN_THE_PICTURE = re.compile(
    r"(?:(?:is|are) )?(?:visible|shown|present|in sight)? ?(?:in the (?:image|picture|photo))?"
    r" ?(?:[.,;]|or\b|$)"
)


class VisualClaim(NamedTuple):
    thing: str
    """A noun phrase, such as "a red bus"."""
    present: bool = True

    @property
    def text(self) -> str:
        return self.thing if self.present else f"no {_bare(self.thing)}"


def visual_claims(rationale: str, message: str) -> list[VisualClaim]:
    """In the rationale's order, each once."""
    sentences = sentences_of(without_verdicts(rationale))
    texts = (without_message(NOT_SEEN.sub("", sentence), message) for sentence in sentences)
    clauses = (clause for text in texts for clause in _clauses(tagged(text)))
    return distinct(claim for clause in clauses for claim in claims_in(clause))


def distinct(found: Iterable[VisualClaim]) -> list[VisualClaim]:
    claims: dict[tuple[str, bool], VisualClaim] = {}
    for claim in found:
        claims.setdefault((_bare(claim.thing), claim.present), claim)
    # "The dog" adds nothing to "a brown dog".
    return [
        claim
        for (thing, present), claim in claims.items()
        if not (present and any(other.endswith(f" {thing}") and seen for other, seen in claims))
    ]


def without_message(sentence: str, message: str) -> str:
    """The message need not be written in the image, so quoting it claims nothing."""
    if not (words := re.findall(r"\w+", message)):
        return sentence
    spelled = r"\W+".join(map(re.escape, words))
    quotation = rf"[\"“'‘]{spelled}[.!?,]*[\"”'’]|(?<=message )(?:\w+ )?{spelled}\b"
    return re.sub(quotation, "it", sentence, flags=re.IGNORECASE)


def _bare(thing: str) -> str:
    return re.sub(r"^an? ", "", thing.lower())


def _clauses(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    start = 0
    for at, word in enumerate(words[:-1]):
        after = words[at + 1]
        joins = word.lower in _JOINERS and (word.lower != "and" or has_verb_soon(words[at + 1 :]))
        resumes = word.text == "," and after.tag in (*_DETERMINERS, "EX", "PRP")
        if not vocabulary.NEGATIONS.isdisjoint(it.lower for it in words[start:at]):
            # The list in "without a bed, a chair or a lamp" is negated to its end.
            resumes = resumes and has_verb_soon(words[at + 1 :])
        if word.lower == "as":
            joins = after.lower in ("it", "there", "the") and has_verb_soon(words[at + 1 :])
        # "It conveys warmth by showing a dog"
        shows = word.lower in SHOWING and is_by_means_of(words[start:at])
        if word.text in (";", ":", "—", "–") or joins or resumes or shows:
            yield words[start:at]
            start = at + 1
    yield words[start:]


def is_by_means_of(words: Sequence[Word]) -> bool:
    said = [word.lower for word in words]
    is_fact = (vocabulary.SUPPOSITIONS | vocabulary.NEGATIONS).isdisjoint(said)
    return is_fact and said[-1:] in (["by"], ["through"])


def has_verb_soon(words: Sequence[Word]) -> bool:
    """Tells "and the dog sleeps" from the end of a list."""
    for word in words:
        if word.tag in ("VBZ", "VBP", "VB", "VBD"):
            return word is not words[0]
        if word.tag in (",", "WDT", "TO"):
            break
    return False


def claims_in(clause: Sequence[Word]) -> Iterator[VisualClaim]:
    if is_a_wish(clause):
        return
    at, negated = 0, False
    while at < len(clause):
        word, before = clause[at], clause[at - 1] if at else Word("", ".")
        if ends_the_visual_part(before, word) and not _points_at_a_thing(clause[max(at - 1, 0) :]):
            return
        # In "a dog without a collar sits by a cat", the negation ends with its phrase.
        if word.tag in ("VBZ", "VBP") and _ASIDE.search(" ".join(it.lower for it in clause[:at])):
            negated = False
        if word.lower in vocabulary.NEGATIONS:
            negated = True
        elif word.tag == "QUOTE" and before.lower in _LETTERING:
            yield VisualClaim(f'the words "{word.text[1:-1].rstrip(".,")}"', not negated)
        elif (end := _phrase_end(clause, at)) > at:
            thing = _thing(clause[at:end], clause[end:])
            rest = " ".join(word.lower for word in clause[end:])
            if _IS_MISSING.match(rest):
                return
            # "No people are enjoying it" does not say that there are no people.
            if thing and (not negated or (_denies(clause[:at]) and _IN_THE_PICTURE.match(rest))):
                yield VisualClaim(thing, not negated)
            at = end
            continue
        at += 1


def is_a_wish(clause: Sequence[Word]) -> bool:
    """As in "a smiling child would help"."""
    said = " ".join(word.lower for word in clause)
    return bool(
        re.match(r"(?:an?|more|some|\w+ing) .*\b(?:would|could|might)\b", said)
    ) and not any(word.tag in ("VBZ", "VBP") for word in clause)


def ends_the_visual_part(before: Word, word: Word) -> bool:
    if word.lower in vocabulary.SUPPOSITIONS or (before.tag == "TO" and word.tag == "VB"):
        return True
    if before.lower in ("look", "looks") and word.tag in ("JJ", "VBN"):
        return True
    is_noun = before.tag in (*_DETERMINERS, "JJ") and before.lower not in ("this", "that", "her")
    return word.lower in vocabulary.EFFECT_VERBS and not is_noun


def _points_at_a_thing(words: Sequence[Word]) -> bool:
    return bool(_POINTING.match(" ".join(word.lower for word in words[:3])))


def _denies(words: Sequence[Word]) -> bool:
    said = " ".join(word.lower for word in words)
    return bool(re.search(r"\b(?:no|without|lacks?|(?:not|n't) (?:show|contain))(?: any)?$", said))


def _phrase_end(clause: Sequence[Word], start: int) -> int:
    """Where the noun phrase that starts here ends, or `start` if none does."""
    before = clause[start - 1] if start else Word("", ".")
    is_verb = before.is_noun or before.tag.startswith(("VB", "PRP", "RB")) or before.tag == ","
    if clause[start].tag.startswith("VB") and is_verb and before.tag != "PRP$":
        return start
    at = start
    while at < len(clause) and (clause[at].tag in _MODIFIERS or _joins_colours(clause, at)):
        at += 1
    end = at
    while end < len(clause) and clause[end].is_noun:
        if end > at and ends_the_visual_part(clause[end - 1], clause[end]):
            break
        end += 1
    return end if end > at else start


def _joins_colours(clause: Sequence[Word], at: int) -> bool:
    sides = [word.lower in vocabulary.COLOURS for word in clause[max(at - 1, 0) : at + 2 : 2]]
    return clause[at].lower == "and" and sides == [True, True]


def _thing(phrase: Sequence[Word], rest: Sequence[Word]) -> str | None:
    head, following = phrase[-1], [word.lower for word in rest[:3]]
    if not can_be_seen(head.lower) or (_singular(head.lower) in vocabulary.AMOUNTS):
        return None
    texts = [
        word.text if word.tag.startswith("NNP") else word.lower
        for word in phrase
        if word is head or _is_factual(word)
    ]
    # "The bus is red"
    verb, colour, after, *_ = (*following, ".", ".", ".")
    if verb in _BE and colour in vocabulary.COLOURS and after in (".", ","):
        texts.insert(0, colour)
    if head.tag.endswith("S") or phrase[0].tag == "CD":
        return " ".join(texts)
    return " ".join([article(texts[0]), *texts])


def article(word: str) -> str:
    return "an" if _VOWEL_SOUND.match(word) else "a"


def _is_factual(modifier: Word) -> bool:
    if modifier.tag.startswith("JJ"):
        return modifier.lower in vocabulary.COLOURS | vocabulary.STATE_ADJECTIVES
    return modifier.lower not in vocabulary.OPINION_ADJECTIVES


def can_be_seen(noun: str) -> bool:
    forms = {noun, _singular(noun)}
    if forms & vocabulary.SEEN_NOUNS:
        return True
    return not (
        forms & vocabulary.UNSEEN_NOUNS
        or _singular(noun) in vocabulary.abstract_nouns()
        or _singular(noun).endswith(vocabulary.ABSTRACT_ENDINGS)
    )


def _singular(noun: str) -> str:
    return re.sub(r"ies$", "y", noun) if noun.endswith("ies") else re.sub(r"(?<!s)s$", "", noun)
