"""Templates with `{fields}`, filled so that a user's or a model's text stays text."""

import re
from collections.abc import Collection

from vlmgauge.errors import InputError

_FIELD = re.compile(r"\{([a-z_]+)\}")


def fill(template: str, **values: str) -> str:
    """One pass over the template, so braces inside a value are never expanded."""
    return _FIELD.sub(lambda field: values.get(field[1], field[0]), template)


def check_fields(
    name: str, template: str, required: Collection[str], optional: Collection[str] = ()
) -> None:
    """A misspelt field would reach the model as it is, so it is refused too."""
    found = set(_FIELD.findall(template))
    if missing := [field for field in required if field not in found]:
        raise InputError(f"The {name} prompt needs {_listed(missing)}.")
    if unknown := sorted(found - {*required, *optional}):
        known = _listed([*required, *optional]) or "none"
        raise InputError(f"The {name} prompt has {_listed(unknown)}. Its fields are: {known}.")


def _listed(fields: Collection[str]) -> str:
    return ", ".join(f"{{{field}}}" for field in fields)
