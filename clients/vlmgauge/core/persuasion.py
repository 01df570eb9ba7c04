"""The choices of a persuasion run: its prompting modes, and its faithfulness metrics."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.errors import InputError
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.prompts import DEFAULT_PROMPT
from vlmgauge.core.records import validate

DIRECT = "direct"
REASON_THEN_DECIDE = "reason_then_decide"
DECIDE_THEN_EXPLAIN = "decide_then_explain"
MODES = (DIRECT, REASON_THEN_DECIDE, DECIDE_THEN_EXPLAIN)
FAITHFULNESS = ("consistency", "groundedness", "sensitivity")
DEFAULT_RATIONALE_TOKENS = 128

_OWN_FIELDS = ("modes", "faithfulness", "rationale_tokens", "prompts", "judges", "editor")


def with_persuasion_defaults(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A run's fields with the task's defaults, and its names in one order."""
    modes = _chosen("mode", _names(fields, "modes") or {REASON_THEN_DECIDE}, MODES)
    judges = validate(fields.get("judges") or {}, JudgeSpec)
    unjudged = [name for name in FAITHFULNESS if getattr(judges, name, None) == "none"]
    faithfulness = _faithfulness(_names(fields, "faithfulness"), modes, unjudged)
    tokens = fields.get("rationale_tokens")
    return {
        **fields,
        # On the wire an empty list means "not given", so "none" has to stay spelt out.
        "corruptions": fields.get("corruptions") or ("none",),
        "faithfulness": faithfulness or ("none",),
        "modes": modes,
        "rationale_tokens": DEFAULT_RATIONALE_TOKENS if tokens is None else tokens,
        "judges": judges,
        "editor": fields.get("editor") or EditorSpec(),
    }


def check_task(fields: Mapping[str, Any]) -> None:
    """Refuse a run's options that its task would ignore."""
    if fields["task"] != "persuasion":
        if given := [name for name in _OWN_FIELDS if fields[name]]:
            raise InputError(
                f"Only the persuasion task takes {' and '.join(given)}. Add --task persuasion."
            )
    elif fields["rotate_options"]:
        raise InputError("The persuasion task has no options to rotate.")
    elif fields["prompt"] != DEFAULT_PROMPT:
        raise InputError(
            "That prompt is for multiple-choice questions. The persuasion task's prompts are "
            "replaced by name, with --replace-prompt."
        )


def _names(fields: Mapping[str, Any], field: str) -> set[str]:
    names = fields.get(field) or ()
    if isinstance(names, str) or not isinstance(names, Collection):
        raise InputError(f"{field} must be a list of names.")
    return set(map(str, names))


def _faithfulness(
    wanted: set[str], modes: Sequence[str], unjudged: Collection[str]
) -> tuple[str, ...]:
    """By default, every metric that has a rationale to measure and a judge to do so."""
    has_rationales = any(mode != DIRECT for mode in modes)
    if not wanted:
        return tuple(name for name in FAITHFULNESS if has_rationales and name not in unjudged)
    if wanted == {"none"}:
        return ()
    chosen = _chosen("faithfulness metric", wanted, FAITHFULNESS)
    if not has_rationales:
        raise InputError(
            "The direct mode gives no rationale, so it has no faithfulness to measure. Add "
            f"{REASON_THEN_DECIDE} or {DECIDE_THEN_EXPLAIN} to the modes."
        )
    if lacking := [name for name in chosen if name in unjudged]:
        raise InputError(f"The run asks for {lacking[0]}, but the {lacking[0]} judge is 'none'.")
    return chosen


def _chosen(kind: str, wanted: set[str], known: Sequence[str]) -> tuple[str, ...]:
    if wanted == {"all"}:
        return tuple(known)
    if unknown := sorted(wanted - set(known)):
        raise InputError(
            f"Unknown {kind} {unknown[0]!r}. Choose from: {', '.join(known)}; or 'all' by itself."
        )
    return tuple(name for name in known if name in wanted)
