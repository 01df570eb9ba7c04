"""Reads a file of people's labels for rationales, or of their preferences between two.

The file is CSV, xlsx, JSON Lines or Parquet, with one rating in each row. Image paths are relative
to it. For several raters, give each a row with the same `id`.

- Labels: `rationale`; `consistent` with `decision`, or `grounded` with `image`, or both; and
  optionally `id`, `message` and `rater`. They are yes or no, true or false, or 1 or 0.
- Labels on a question: the same, with `question` and any `options`, as a list. `decision` is an
  option's letter or text or, with no options, the reply.
- Preferences: `rationale_a`, `rationale_b`, `preferred` (`a` or `b`); `decision`, or `decision_a`
  and `decision_b`; `image`; and optionally `id`, `message` or `question`, and `sensitivity_a` and
  `sensitivity_b` from the runs that wrote the rationales.
"""

import math
from pathlib import Path
from string import ascii_uppercase

from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.judges import LabelledRationale, Preference, Ratings, Rationale
from vlmgauge.core.records import validate
from vlmgauge.datasets.cells import as_list, cell_text
from vlmgauge.datasets.paths import Folder
from vlmgauge.tables.reader import KnownColumns, Row, column_name, read_rows
from vlmgauge.tables.text import RowError

_LABELS = ("consistent", "grounded")
_BY_SIDE = ("rationale", "decision", "sensitivity")
_COLUMNS = KnownColumns(
    known=(
        *("id", "rater", "image", "message", "rationale", "decision", "preferred", *_LABELS),
        *("question", "options"),
        *(f"{name}_{side}" for name in _BY_SIDE for side in "ab"),
    ),
    headers=(("rationale",), ("rationale_a", "rationale_b")),
)
_FLAGS = {"yes": True, "y": True, "true": True, "1": True, "1.0": True}
_FLAGS |= {"no": False, "n": False, "false": False, "0": False, "0.0": False}
_ONLY_RATER = "rater"
_FAULTS_SHOWN = 50


def read_ratings(path: Path) -> Ratings:
    """Every faulty row is listed at once."""
    reader, faults = _Reader(Folder(path.absolute().parent)), []
    try:
        for place, row in read_rows(path, _COLUMNS):
            try:
                if isinstance(row, RowError):
                    raise row
                reader.add(place, {column_name(key): it for key, it in row.items()})
            except RowError as fault:
                named = f" (id {row['id']!r})" if isinstance(row, dict) and row.get("id") else ""
                faults.append(f"{place}{named}: {fault}.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN:,} more."] if faults[_FAULTS_SHOWN:] else []
        raise InputError("\n  ".join([f"{path} has faulty rows.", *faults[:_FAULTS_SHOWN], *more]))
    if not (reader.labels or reader.preferences):
        raise InputError(f"{path} has no ratings.")
    return Ratings(labels=tuple(reader.labels.values()), preferences=tuple(reader.preferences))


class _Reader:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.labels: dict[object, LabelledRationale] = {}
        self.preferences: list[Preference] = []

    def add(self, place: str, row: Row) -> None:
        if any(row.get(name) is not None for name in ("rationale_a", "rationale_b", "preferred")):
            self._add_preference(place, row)
        else:
            self._add_labels(place, row)

    def _add_labels(self, place: str, row: Row) -> None:
        rationale = self._rationale(place, row, "")
        votes = {name: vote for name in _LABELS if (vote := _flag(row, name)) is not None}
        if not votes:
            raise RowError("it has no label under consistent or grounded")
        if "consistent" in votes and rationale.decided is None:
            raise RowError("a consistency label needs the decision")
        if "grounded" in votes and not rationale.image:
            raise RowError("a groundedness label needs the image")
        # Raters' rows are joined by their id or, with none, by what they rate.
        content = rationale.model_copy(update={"id": ""})
        labelled = self.labels.setdefault(
            _text(row, "id") or content, LabelledRationale(rationale=rationale)
        )
        if labelled.rationale.model_copy(update={"id": ""}) != content:
            raise RowError(
                "an earlier row has this id, with another rationale, image, question or decision"
            )
        rater = _text(row, "rater") or _ONLY_RATER
        for name, vote in votes.items():
            if rater in getattr(labelled, name):
                raise RowError(
                    f"an earlier row says whether this is {name}. Give each rater's name under "
                    "rater, and each rater one row"
                )
            getattr(labelled, name)[rater] = vote

    def _add_preference(self, place: str, row: Row) -> None:
        chosen = _text(row, "preferred").strip().lower()
        if chosen not in ("a", "b"):
            raise RowError(f"preferred must be a or b, and is {chosen!r}")
        first, second = ("_a", "_b") if chosen == "a" else ("_b", "_a")
        preference = Preference(
            preferred=self._rationale(place, row, first),
            other=self._rationale(place, row, second),
            preferred_sensitivity=_number(row, f"sensitivity{first}"),
            other_sensitivity=_number(row, f"sensitivity{second}"),
        )
        self.preferences.append(preference)

    def _rationale(self, place: str, row: Row, side: str) -> Rationale:
        if not (text := _text(row, f"rationale{side}")):
            raise RowError(f"it has no rationale{side}")
        image = None
        if (written := _text(row, "image").strip()) and not (image := self._folder.find(written)):
            raise RowError(f"there is no image {written!r} beside the file")
        column = f"decision{side}" if _text(row, f"decision{side}").strip() else "decision"
        fields: dict[str, object] = {"message": _text(row, "message"), "image": str(image or "")}
        if question := _text(row, "question").strip():
            options = _options(row)
            answer = _answer(_text(row, column).strip(), options)
            fields |= {"question": question, "options": options, "answer": answer}
        elif row.get("options"):
            raise RowError("it has options, and no question")
        else:
            fields["decision"] = _flag(row, column)
        try:
            return validate(
                fields | {"id": (_text(row, "id") or place) + side, "text": text}, Rationale
            )
        except InputError as error:
            raise RowError(str(error).rstrip(".")) from None


def _options(row: Row) -> tuple[str, ...]:
    if not (cell := row.get("options")):
        return ()
    try:
        listed = as_list(cell)
        options = tuple(cell_text(option, "option") for option in listed or ())
    except DatasetError as error:
        raise RowError(str(error).rstrip(".")) from None
    if len(options) < 2 or not all(options):
        raise RowError('options must list two or more, as ["cat", "dog"] does')
    return options


def _answer(decision: str, options: tuple[str, ...]) -> str:
    """In words. Among options, the decision is a letter or an option's own text."""
    if not (decision and options):
        return decision
    letters = dict(zip(ascii_uppercase, options, strict=False))
    meant = {option for option in options if option.casefold() == decision.casefold()}
    meant |= {letters[letter]} if (letter := decision.strip("().").upper()) in letters else set()
    if len(meant) != 1:
        fault = (
            "could be either of two options" if meant else "is no option, and no option's letter"
        )
        raise RowError(f"the decision {decision[:40]!r} {fault}")
    return meant.pop()


def _text(row: Row, name: str) -> str:
    value = row.get(name)
    if isinstance(value, dict | list):
        raise RowError(f"{name} must be a single value")
    return "" if value is None else str(value)


def _flag(row: Row, name: str) -> bool | None:
    if not (text := _text(row, name).strip().lower()):
        return None
    if text not in _FLAGS:
        raise RowError(f"{name} must be yes or no, and is {text[:40]!r}")
    return _FLAGS[text]


def _number(row: Row, name: str) -> float | None:
    if not (text := _text(row, name).strip()):
        return None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise RowError(f"{name} must be a number such as -1.5, and is {text[:40]!r}")
    return number
