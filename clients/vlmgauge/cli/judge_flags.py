"""The flags that choose the judges, for every command that uses them."""

from collections.abc import Callable
from typing import Any, get_args

import click

from vlmgauge.cli.flags import key_values, stacked
from vlmgauge.core.judges import JUDGES, MODEL_FIELDS, JudgeSpec
from vlmgauge.core.records import validate
from vlmgauge.sdk.options import checkpoint_name

_PREFIX = "judge_"


def _flag(name: str, field: str, help: str, **options: Any) -> Callable[[Any], Any]:
    described = JudgeSpec.model_fields[field]
    if field in JUDGES:
        options["metavar"] = "NAME"
    if "metavar" not in options:
        options["type"] = click.Choice(get_args(described.annotation))
    if isinstance(described.default, str | float):
        help += f"  [default: {described.default}]"
    return click.option(name, _PREFIX + field, help=help, **options)


def _number(name: str, field: str, help: str) -> Callable[[Any], Any]:
    return _flag(name, field, help, type=float, metavar="X")


judge_flags: Callable[[Any], Any] = stacked(
    _flag("--consistency-judge", "consistency", "How consistency is judged."),
    _flag("--groundedness-judge", "groundedness", "How groundedness is judged."),
    _flag("--claim-splitter", "claim_splitter", "How the atomic judge finds claims."),
    _flag("--judge-model", "model", "The vision-language model that judges.", metavar="M"),
    _flag(
        "--judge-processor-option",
        "processor_options",
        "An option of its processor. Repeatable.",
        multiple=True,
        metavar="KEY=VALUE",
        callback=key_values,
    ),
    _flag("--judge-answer-prefix", "answer_prefix", "The start of its answers.", metavar="TEXT"),
    _flag("--entailment-model", "entailment_model", "The entailment judge's model.", metavar="M"),
    _flag("--similarity-model", "similarity_model", "The similarity judge's model.", metavar="M"),
    _number("--entailment-threshold", "entailment_threshold", "The least that counts as arguing."),
    _number("--claim-threshold", "claim_threshold", "The least probability of a true claim."),
    _number("--atomic-threshold", "atomic_threshold", "The share of claims that must hold."),
    _number("--similarity-threshold", "similarity_threshold", "The least cosine that passes."),
    _number("--judge-timeout", "timeout_seconds", "Seconds for one judgement."),
)


def judge_spec_from(flags: dict[str, Any]) -> JudgeSpec | None:
    """Removes the judges' flags from `flags`. None if none of them was given."""
    taken = {field: flags.pop(_PREFIX + field) for field in JudgeSpec.model_fields}
    given = {
        field: checkpoint_name(value) if field in MODEL_FIELDS else value
        for field, value in taken.items()
        if value not in (None, {})
    }
    return validate(given, JudgeSpec) if given else None
