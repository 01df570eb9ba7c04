"""Cuts an English rationale into whole statements about its image.

A statement keeps its attributes, counts, states and relations. It loses its opinions, and the
effects, meanings and suppositions that follow it. A small judge all but ignores the word "not", so
a denial is turned into the statement that it denies, which then has to be false.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlmgauge_services.evaluator.judges import claims, vocabulary
from vlmgauge_services.evaluator.judges.text import Word, sentences_of, tagged, without_answers


class Statement(NamedTuple):
    text: str
    affirmed: str
    """The same without its negation, if it has one."""
    things: tuple[str, ...]
    """The noun phrases, such as "a red bus", that it says are there, or denies."""

    @property
    def is_denial(self) -> bool:
        return self.affirmed != self.text


_PICTURE = r"(?:the|this) (?:image|picture|photo(?:graph)?|poster)"
# Each says a thing in the one way that the rules below know.
_PARAPHRASES = tuple(
    (re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE), plain)
    for pattern, plain in (
        (r"can(?:not|['’]t)", "can not"),
        (r"(\w+)n['’]t", r"\1 not"),
        (r"not (?:only|just|merely) ([^.;]+?),? but(?: also)?", r"\1 and"),
        (r"(?:nothing|no one|nobody) (?:but|except|other than)", "only"),
        (r"(?:fail|neglect)(?:s|ed)? to", "does not"),
        (r"(?:lacks|omits|(?:is|are) (?:lacking|devoid of))(?: an?| any)?", "has no"),
        (r"(?:is|are) missing (?:an?|any)", "has no"),
        (r"(?:the |an? )?(?:absence|lack) of", "no"),
        (r"no (?:signs?|traces?|evidence|indication) of|neither", "no"),
        (r"nor", "or"),
        (r"^(?:\w+ly|also|furthermore|moreover|overall), ", ""),
        (r"nobody|no one", "no person"),
        (r"(is|are) (?:missing|absent|nowhere to be seen)", r"\1 not visible"),
        (r"(?:appears|seems) to be", "is"),
        (r"(?:appear|seem) to be", "are"),
        (r"can (not )?(?:also )?be seen", r"is \1visible"),
        (r"(?:we|I|you|one) (?:can|do) not see(?: any| an?)?", "there is no"),
        (r"(?:we|I|you|one) (?:can )?(?:only |also )?(?:see|observe)(?: that)?", "the image shows"),
        (rf"{_PICTURE} (?:is about|highlights|emphasizes)(?= an?\b)", "the image shows"),
    )
)
_OPINIONS = vocabulary.OPINION_ADJECTIVES - vocabulary.POINTING_ADJECTIVES
_EDGE = Word("", ".")
_ASKS = re.compile(r"\?\W*$|\bthe question\b", re.IGNORECASE)


def statements_in(rationale: str, message: str = "") -> list[Statement]:
    """In the rationale's order, each once."""
    found: dict[str, Statement] = {}
    for sentence in sentences_of(without_answers(rationale)):
        if _ASKS.search(sentence):
            continue
        text = claims.without_message(claims.NOT_SEEN.sub("", sentence), message)
        for pattern, plain in _PARAPHRASES:
            text = pattern.sub(plain, text)
        for clause in _clauses(_without_opinions(tagged(text))):
            if not claims.is_a_wish(clause):
                for statement in _statements(_visual_part(clause)):
                    found.setdefault(statement.text.lower(), statement)
    return list(found.values())


def things_in(rationale: str, message: str = "") -> list[claims.VisualClaim]:
    """What it says is in the picture, or is missing from it."""
    statements = statements_in(rationale, message)
    return claims.distinct(
        claims.VisualClaim(thing, not one.is_denial) for one in statements for thing in one.things
    )


def only_describes(text: str) -> bool:
    """Whether it says what is in the picture, and takes no side."""
    for sentence in sentences_of(text):
        words = _without_opinions(tagged(sentence))
        for before, word in zip([_EDGE, *words], words, strict=False):
            # "An orange suit" is no verb.
            is_thing = before.tag in ("DT", "JJ", "NN") and word.tag == "NN"
            if word.lower in vocabulary.ARGUMENT_CUES and not (
                is_thing and claims.can_be_seen(word.lower)
            ):
                return False
    return bool(statements_in(text))


def _without_opinions(words: Sequence[Word]) -> list[Word]:
    kept: list[Word] = []
    for before, word, after in zip([_EDGE, *words], words, [*words[1:], _EDGE], strict=False):
        # "Inviting" may be a verb, which ends the visual part.
        is_verb = word.tag == "VBG" and (before.text == "," or after.tag in ("DT", "PRP"))
        # "A lovely, red bus" loses its comma too.
        is_loose = word.lower in (",", "and") and before.lower in _OPINIONS and after.tag == "JJ"
        if is_verb or not (word.lower in _OPINIONS or is_loose):
            kept.append(word)
    return kept


_NEGATIONS = ("no", "not", "never")
_BREAKS = {";", ":", "—", "–", "but", "yet", "whereas", "although", "though", "because"}
_BREAKS |= {"since", "so", "therefore", "thus", "hence", "however"}
_FINITE = ("VBZ", "VBP")


def _clauses(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    start = 0
    for at in range(len(words) - 1):
        if _parts_clauses(words[start:at], words[at], words[at + 1 :]):
            yield words[start:at]
            start = at + 1
    yield words[start:]


def _parts_clauses(before: Sequence[Word], word: Word, after: Sequence[Word]) -> bool:
    if word.lower in _BREAKS:
        return True
    if word.lower in claims.SHOWING:
        # "It conveys warmth by showing a dog"
        return claims.is_by_means_of(before)
    is_denial = any(one.lower in (*_NEGATIONS, "without") for one in before)
    if word.text == "," and is_denial and after[0].lower in ("only", "just", "instead", "rather"):
        return True
    if word.lower == "and" and after[0].lower == "no":
        return True
    # Only a new subject with its own verb starts a clause. Anything else goes on with a list.
    has_ended = any(one.tag in _FINITE for one in before) or _visual_part(before) != before
    joins = word.lower in (",", "and", "while") or (word.lower == "as" and after[0].tag == "PRP")
    has_subject = after[0].tag in ("DT", "EX", "PRP", "PRP$") or before[-1:] == [Word(",", ",")]
    return joins and has_ended and has_subject and claims.has_verb_soon(after)


def _visual_part(clause: Sequence[Word]) -> Sequence[Word]:
    for at, word in enumerate(clause):
        before, after = clause[at - 1] if at else _EDGE, clause[at + 1 :]
        if word.lower == "made" and after and after[0].lower in ("of", "from", "out"):
            continue
        if (
            claims.ends_the_visual_part(before, word)
            or word.tag == "MD"
            or word.lower == "nothing"
            or (word.lower in ("is", "are") and before.tag != "EX" and _is_an_abstraction(after))
        ):
            return clause[:at]
    return clause


def _is_an_abstraction(predicate: Sequence[Word]) -> bool:
    """As in "is a familiar symbol of creativity", and not in "is a kind of phone"."""
    modifiers = next((at for at, one in enumerate(predicate) if one.tag not in ("DT", "JJ")), 0)
    if not (modifiers and predicate[modifiers].is_noun):
        return False
    rest = predicate[modifiers:]
    *_, noun = rest[: next((at for at, one in enumerate(rest) if not one.is_noun), None)]
    is_of_a_thing = noun.lower in vocabulary.AMOUNTS | vocabulary.KINDS | vocabulary.COLOURS
    return not (is_of_a_thing or claims.can_be_seen(noun.lower))


_TELLS_OF_A_THING = vocabulary.COLOURS | vocabulary.STATE_ADJECTIVES | vocabulary.VAGUE_THINGS


def _statements(words: Sequence[Word]) -> Iterator[Statement]:
    said = [word.lower for word in words]
    at = next((at for at, one in enumerate(said) if one in (*_NEGATIONS, "without")), None)
    if at is None:
        if (things := _things(words)) or not _TELLS_OF_A_THING.isdisjoint(said):
            yield Statement(_sentence(words), _sentence(words), things)
        return
    subject, denied, rest = words[:at], words[at + 1 :], words[:0]
    is_aside = said[at] == "without" or said[at - 1 : at + 1] == ["with", "no"]
    if is_aside:
        # In "a dog without a collar sits by a cat", the negation ends with its phrase.
        end = next((n for n, one in enumerate(denied) if one.tag in _FINITE), len(denied))
        denied, rest = denied[:end], denied[end:]
    is_unseen = bool(denied) and denied[0].lower in ("visible", "shown", "present", "seen")
    if not is_unseen:
        # "The man is not smiling" also says that there is a man.
        yield from _statements([*_trimmed(subject), *rest])
    things = _things(subject if is_unseen else denied)
    if things or (_is_a_state(denied) and _things(subject)):
        affirmed = [*subject, *_in_place_of(words[at], denied), *denied]
        yield Statement(_sentence([*subject, words[at], *denied]), _sentence(affirmed), things)


def _in_place_of(negation: Word, denied: Sequence[Word]) -> list[Word]:
    if negation.lower == "without":
        return [Word("with", "IN")]
    nouns = [word for word in denied if word.is_noun]
    is_singular = negation.lower == "no" and bool(nouns) and not nouns[0].tag.endswith("S")
    return [Word("a", "DT")] if is_singular else []


def _is_a_state(words: Sequence[Word]) -> bool:
    """Of "is not smiling" or "is not red" a judge can tell, and of "is not relevant" it cannot."""
    seen = vocabulary.COLOURS | vocabulary.STATE_ADJECTIVES
    return any(word.lower in seen or word.tag == "VBG" for word in words)


def _things(words: Sequence[Word]) -> tuple[str, ...]:
    found = claims.claims_in([word for word in words if word.lower != "made"])
    return tuple(dict.fromkeys(claim.thing for claim in found if claim.present))


_LOOSE_TAGS = {",", ".", "(", "CC", "DT", "IN", "MD", "PRP", "RB", "TO", "WDT", "WP", "WRB"}
_LOOSE_WORDS = {"is", "are", "be", "do", "does", "has", "have", "look", "looks"}
_DIRECTIONS = re.compile(r"down|up|off|out|around|(?:in|out|up)side|\w+wards?|away|nearby|here")


def _trimmed(words: Sequence[Word]) -> Sequence[Word]:
    """Without what led on to a part that was cut off, as "which is" does."""
    while words and (words[-1].tag in _LOOSE_TAGS or words[-1].lower in _LOOSE_WORDS):
        tags = [word.tag for word in words[-2:]]
        if tags in (["IN", "PRP"], ["TO", "PRP"]) or _DIRECTIONS.fullmatch(words[-1].lower):
            break
        words = words[:-1]
    return words


def _sentence(words: Sequence[Word]) -> str:
    text = " ".join(word.text for word in _trimmed(words))
    text = re.sub(r" (?=[,.)!]|'s\b)|(?<=\() |^(?:, |and |also |only )+", "", text)
    # An article may have lost the adjective that followed it.
    text = re.sub(r"\b([Aa])n? (?=(\w+))", lambda it: it[1] + claims.article(it[2])[1:] + " ", text)
    return f"{text[:1].upper()}{text[1:]}."
