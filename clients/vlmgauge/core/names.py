"""How long a name may be.

Names are checked when something is created, and never by a record's own validation: what an earlier
version stored must still open.

A monitor or a baseline has at most 100 characters, a dataset 200 bytes, a line or a corruption 200
characters, and any other name 1,000. A longer line, as from a model's path, is shown and exported
as its first 187 characters and a digest.
"""

from collections.abc import Mapping

from pydantic import BaseModel

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError

LONGEST_LABEL = 200
"""For a name that Prometheus repeats in every sample of a series."""
LONGEST_NAME = 1000
"""For any other, which leaves room for a path or an address."""

_LABELS = {"line", "dataset_name", "corruption", "corruptions", "labels"}
# Prompts, settings and sentences. Every other string is a name, so a new field has a limit.
_TEXTS = {
    *("prompt", "prompts", "system_prompt", "answer_prefix", "baseline_answer_prefix"),
    *("options", "processor_options", "template_options", "judges"),
    *("notices", "warnings", "blockers", "reason"),
    *("question", "baseline_answer", "candidate_answer"),
}


def check_lengths(**fields: object) -> None:
    """Refuse any name that is too long, in these values or in the records that they hold."""
    for field, value in fields.items():
        _check(value, field)


def as_label(name: str) -> str:
    """The name, or for one that cannot be a label, its start and a digest that keeps it apart."""
    # PostgreSQL's text holds no NUL.
    if len(name) <= LONGEST_LABEL and "\0" not in name:
        return name
    ending = f"…{digest_of(name)[:12]}"
    return name.replace("\0", "")[: LONGEST_LABEL - len(ending)] + ending


def _check(value: object, field: str) -> None:
    if isinstance(value, str) and field not in _TEXTS:
        limit = LONGEST_LABEL if field in _LABELS else LONGEST_NAME
        if len(value) > limit:
            raise InputError(
                f"{field}: the name that starts {value[:30]!r} has {len(value):,} characters. "
                f"Use one of at most {limit:,}."
            )
    elif isinstance(value, BaseModel):
        check_lengths(**dict(value))
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            _check(key, f"a key of {field}")
            _check(entry, field)
    elif isinstance(value, tuple | list | set):
        for entry in value:
            _check(entry, field)
