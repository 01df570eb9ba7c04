"""The keyword arguments that describe a run, and the spec that they make."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.errors import InputError
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.records import validate
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.datasets import ReadOptions


class RunOptions(TypedDict, total=False):
    """docs/sdk.md describes each."""

    task: str
    corruptions: str | Sequence[str]
    severities: Sequence[int]
    seed: int
    limit: int | None
    sample: int | None
    categories: Sequence[str]
    splits: Sequence[str]
    rotate_options: bool
    max_side: int | None
    revision: str
    adapter: str | os.PathLike[str]
    backend: str
    dtype: str
    processor_options: Mapping[str, object]
    answer_prefix: str | None
    prompt: str
    engine: str
    line: str
    no_cache: bool
    modes: str | Sequence[str]
    faithfulness: str | Sequence[str]
    rationale_tokens: int
    prompts: Mapping[str, str]
    judges: JudgeSpec | Mapping[str, object]
    editor: EditorSpec | Mapping[str, object]
    read_options: ReadOptions
    request_id: str
    resume: bool


_NOT_IN_SPEC = ("read_options", "request_id", "resume")


def build_spec(model: str | os.PathLike[str], options: RunOptions) -> RunSpec:
    """The spec, checked before anything is uploaded. Its dataset is still to be filled in."""
    fields: dict[str, Any] = {k: v for k, v in options.items() if k not in _NOT_IN_SPEC}
    fields["selection"] = {
        name: fields.pop(name) for name in Selection.model_fields if name in fields
    }
    for name in ("corruptions", "severities"):
        if name in fields and len(fields[name]) == 0:
            raise InputError(
                f"No {name} were given. For clean images only, use corruptions 'none'."
            )
    if "faithfulness" in fields and len(fields["faithfulness"]) == 0:
        raise InputError("No faithfulness metrics were given. To have none, use 'none'.")
    for listed in ("corruptions", "modes", "faithfulness"):
        if isinstance(fields.get(listed), str):
            fields[listed] = [name.strip() for name in fields[listed].split(",")]
    fields["processor_options"] = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in fields.get("processor_options", {}).items()
    }
    if "adapter" in fields:
        fields["adapter"] = checkpoint_name(fields["adapter"])
    return validate({**fields, "model": checkpoint_name(model), "dataset": "unset"}, RunSpec)


def checkpoint_name(model: str | os.PathLike[str]) -> str:
    """A local folder is made absolute, since the model service has a working folder of its own."""
    name = os.fspath(model)
    return str(Path(name).absolute()) if name and os.path.isdir(name) else name  # noqa: PTH112
