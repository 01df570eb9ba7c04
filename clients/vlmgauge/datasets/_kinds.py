"""Decides from the whole file which kind its items are: multiple choice, yes/no or free text.

- A file is yes/no if it has no options and every answer is yes or no, in any case. One row with
  another answer, or with both, makes it free text.
- A file with both kinds gives its multiple-choice items, and counts the open questions as left out.
  `--open-questions`, which `--task free-text` and `--task yes-no` imply, does the reverse. A
  `question_type` of `open` makes a row open whatever its text lists.
- `--unlabelled` reads any kind without its answers, even if the file has some. Without it, a
  missing answer is an error, and so is a file whose every answer is `?`, `-` or `hidden`.
- Options that were not found do not turn a file into free text. It is refused if most answers are
  letters, if an unread column has a name such as `candidates`, or if one lists every row's answer.
  Name the options with `--column`, or give `--open-questions` if there are none.
"""

import dataclasses
import re
from collections.abc import Sequence

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import YES_NO, Item
from vlmgauge.datasets._answers import is_letter
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._choices import NO_OPTIONS
from vlmgauge.datasets._columns import Layout, listing, plain_name
from vlmgauge.datasets._drafts import Draft, Kind, live_items
from vlmgauge.datasets._tables import ReadState

_OPTIONS_NAME = re.compile(
    r"(?:.*_)?(?:option|opt|choice|candidate|alternative|distractor)(?:s(?:_.*)?|_?[a-z]|_?[0-9]+)"
    r"|(?:answer|ans)_?[b2]|[bc]"
)
# What hidden test splits have in place of their answers.
_WITHHELD = {"?", "hidden", "-"}


def settle_kind(
    name: str, drafts: Sequence[Draft], layouts: Sequence[Layout], reading: ReadState
) -> None:
    """Leave one kind of question live, since a run asks only one."""
    choices = [draft for draft in drafts if draft.kind is Kind.CHOICE]
    others = [draft for draft in drafts if draft.kind in (Kind.OPEN, Kind.NO_OPTIONS)]
    _check_not_withheld(name, drafts)
    if choices:
        _blame_lost_options(choices, others)
    # A row that has neither options nor an answer is broken, and no sign of a second kind.
    opens = [draft for draft in others if draft.kind is Kind.OPEN or draft.fault is None]
    if choices and not (opens and reading.options.open_questions):
        _leave_out(opens, "open question")
        if opens:
            reading.note("The open questions can be run on their own, with --task free-text.")
        return
    _leave_out(choices, "multiple-choice question")
    if not choices:
        _check_no_options(name, opens, layouts, reading)
    _settle_yes_no(opens, reading)


def _leave_out(drafts: Sequence[Draft], reason: str) -> None:
    for draft in drafts:
        # What is wrong with a question that nobody asks does not matter.
        draft.left_out, draft.fault, draft.position = reason, None, None


def _check_not_withheld(name: str, drafts: Sequence[Draft]) -> None:
    written = {draft.written_answer for draft in drafts if draft.written_answer}
    written |= {answer for _, item in live_items(drafts) for answer in item.answers}
    if len(written) == 1 and (only := written.pop()).casefold() in _WITHHELD:
        raise DatasetError(
            f"Every answer of {name} is {quote(only)}, as in a test split whose answers are "
            "withheld. Give --unlabelled."
        )


def _blame_lost_options(choices: Sequence[Draft], others: Sequence[Draft]) -> None:
    is_persuasion = any(item.message for _, item in live_items(choices))
    for draft, item in live_items(others):
        if draft.kind is Kind.NO_OPTIONS and is_persuasion:
            draft.fault = "Other rows are persuasion items, with a message and yes or no."
        elif draft.kind is Kind.NO_OPTIONS and _is_lettered(item):
            draft.fault = NO_OPTIONS


def _is_lettered(item: Item) -> bool:
    """Whether its answer is written as an option's would be: `B`, `(b) cat` or `B. cat`."""
    return len(item.answers) == 1 and (
        is_letter(item.answers[0]) or bool(re.match(r"\([A-Ha-h]\) |[A-H][.)] ", item.answers[0]))
    )


def _check_no_options(
    name: str, drafts: Sequence[Draft], layouts: Sequence[Layout], reading: ReadState
) -> None:
    """Scored as free text, a question whose options were not found would just seem hard."""
    if not (sign := _sign_of_options(drafts, layouts, reading)):
        return
    if reading.options.open_questions:
        reading.note(f"The questions were read as open ones, although {sign}.")
        return
    columns = listing(dict.fromkeys(column for layout in layouts for column in layout.names))
    raise DatasetError(
        f"{name} seems to be multiple choice, since {sign}, but no options were found. The columns "
        f"are {columns}. Name the options with --column options=NAME, or with --column A=NAME "
        "--column B=NAME and so on. If there are none, give --open-questions or --task free-text."
    )


def _sign_of_options(
    drafts: Sequence[Draft], layouts: Sequence[Layout], reading: ReadState
) -> str | None:
    live = list(live_items(drafts))
    if not live:
        return None
    for layout in layouts:
        for column in layout.unread:
            if _OPTIONS_NAME.fullmatch(plain_name(column)):
                return f"it has the column {quote(column)}"
    if 2 * sum(_is_lettered(item) for _, item in live) > len(live):
        return "its answers are letters"
    if len(columns := {draft.options_column for draft, _ in live}) == 1 and None not in columns:
        return f"its answers fit the lists in {quote(str(columns.pop()))}"
    if reading.options.answer_base is not None:
        return "--answer-base was given"
    return None


def _settle_yes_no(drafts: Sequence[Draft], reading: ReadState) -> None:
    live = list(live_items(drafts))
    others = [draft for draft, item in live if _yes_or_no(item) is None]
    if not others:
        for draft, item in live:
            word = str(_yes_or_no(item))
            draft.item = dataclasses.replace(
                item, options=YES_NO, answer=YES_NO.index(word), answers=(word,)
            )
    elif 4 * len(others) <= len(live):
        # One mistyped answer changes the task, and with it every figure.
        reading.note(
            f"The items are free text, although all but {len(others):,} have the answer yes or no. "
            f"The first that does not is {others[0].where}."
        )


def _yes_or_no(item: Item) -> str | None:
    """None also where people disagreed, which only a free-text scorer can weigh."""
    words = {answer.casefold().removesuffix(".") for answer in item.answers}
    return words.pop() if len(words) == 1 and words <= set(YES_NO) else None
