"""Makes a run's spec from the keyword arguments that describe it."""

import json
import os
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.errors import InputError
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.options import options_of
from vlmgauge.core.records import validate
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.core.tasks import TASKS
from vlmgauge.datasets import ReadOptions
from vlmgauge.sdk.keywords import RunOptions

__all__ = ["RunOptions", "build_spec", "checkpoint_name", "open_spec", "plain_fields", "reading_of"]

READING_KEYWORDS = ("unlabelled", "image_root", "image_pattern")
_NOT_IN_SPEC = ("read_options", *READING_KEYWORDS, "request_id", "resume")


def build_spec(model: str | os.PathLike[str], options: RunOptions) -> RunSpec:
    """The spec, checked before anything is uploaded. Its dataset is still to be filled in."""
    fields: dict[str, Any] = {k: v for k, v in options.items() if k not in _NOT_IN_SPEC}
    fields["selection"] = {
        name: fields.pop(name) for name in Selection.model_fields if name in fields
    }
    for name in ("corruptions", "severities"):
        if isinstance(fields.get(name), Sized) and len(fields[name]) == 0:
            raise InputError(
                f"No {name} were given. For clean images only, use corruptions 'none'."
            )
    if "faithfulness" in fields and len(fields["faithfulness"]) == 0:
        raise InputError("No faithfulness metrics were given. To have none, use 'none'.")
    for name in ("processor_options", "template_options"):
        fields[name] = {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in fields.get(name, {}).items()
        }
    for name, record in (("judges", JudgeSpec), ("editor", EditorSpec)):
        if isinstance(fields.get(name), Mapping | record):
            fields[name] = plain_fields(dict(fields[name]), record)
    named = {"model": checkpoint_name(model), "dataset": "unset"}
    return validate(plain_fields(fields, RunSpec) | named, RunSpec)


def open_spec(model: str | os.PathLike[str], options: RunOptions) -> RunSpec:
    """The same, but a task that is not named is left empty, for the dataset to decide."""
    return build_spec(model, options | {"task": options.get("task", "")})


def reading_of(options: Mapping[str, Any]) -> ReadOptions:
    """How a run with these keywords reads its dataset."""
    fields = dict(options.get("read_options") or ReadOptions())
    fields |= {name: options[name] for name in READING_KEYWORDS if name in options}
    fields["image_root"] = os.fspath(fields["image_root"])
    task = TASKS.get(options.get("task", ""))
    fields["open_questions"] |= task is not None and task.open_questions
    return validate(fields, ReadOptions)


def plain_fields(given: Mapping[str, Any], record: type[BaseModel]) -> dict[str, Any]:
    """With lists that were written with commas split, and with folders made absolute."""
    fields = dict(given)
    for name, _, option in options_of(record):
        if option.form == "list" and isinstance(given.get(name), str):
            fields[name] = [part.strip() for part in given[name].split(",")]
        elif option.form == "model" and name in given:
            fields[name] = checkpoint_name(given[name])
    return fields


def checkpoint_name(model: str | os.PathLike[str]) -> str:
    """A local folder is made absolute, since the model service has a working folder of its own."""
    name = os.fspath(model)
    return str(Path(name).absolute()) if name and os.path.isdir(name) else name  # noqa: PTH112
