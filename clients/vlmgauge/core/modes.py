"""What can wrap a task: the prompting modes that give a rationale, and the checks on it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.errors import InputError
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.records import validate

DIRECT = "direct"
REASON_THEN_DECIDE = "reason_then_decide"
DECIDE_THEN_EXPLAIN = "decide_then_explain"
MODES = (DIRECT, REASON_THEN_DECIDE, DECIDE_THEN_EXPLAIN)
FAITHFULNESS = ("consistency", "groundedness", "sensitivity")
DEFAULT_RATIONALE_TOKENS = 512

RATIONALE_OPTIONS = ("rationale_tokens", "prompts")
MODE_OPTIONS = ("modes", *RATIONALE_OPTIONS, "faithfulness", "judges", "editor")


def with_modes(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A run's fields for a task that asks directly, and judges rationales only when told to."""
    if _names(fields, "faithfulness") - {"none"}:
        return with_mode_defaults(fields, [REASON_THEN_DECIDE])
    if given := [name for name in ("judges", "editor") if fields.get(name)]:
        raise InputError(
            f"The run checks no rationale, so it has no use for the {given[0]}. Add "
            "--faithfulness all, or name some of its metrics."
        )
    fields = {**fields, "faithfulness": ()}
    modes = _chosen("mode", _names(fields, "modes") or {DIRECT}, MODES)
    if modes == (DIRECT,):
        if given := [name for name in RATIONALE_OPTIONS if fields.get(name)]:
            raise InputError(
                f"The direct mode asks for no rationale, so it has no use for {given[0]}. Add "
                f"{REASON_THEN_DECIDE} or {DECIDE_THEN_EXPLAIN} to the modes."
            )
        # Such a run has always listed no modes, and must stay comparable with the earlier ones.
        return {**fields, "modes": ()}
    tokens = fields.get("rationale_tokens")
    tokens = DEFAULT_RATIONALE_TOKENS if tokens is None else tokens
    return {**fields, "modes": modes, "rationale_tokens": tokens}


def with_mode_defaults(fields: Mapping[str, Any], default_modes: Sequence[str]) -> dict[str, Any]:
    """A run's fields with those options filled in, and their names in one order."""
    modes = _chosen("mode", _names(fields, "modes") or set(default_modes), MODES)
    judges = validate(fields.get("judges") or {}, JudgeSpec)
    unjudged = [name for name in FAITHFULNESS if getattr(judges, name, None) == "none"]
    faithfulness = _faithfulness(_names(fields, "faithfulness"), modes, unjudged)
    tokens = fields.get("rationale_tokens")
    return {
        **fields,
        # On the wire an empty list means "not given", so "none" has to stay spelt out.
        "faithfulness": faithfulness or ("none",),
        "modes": modes,
        "rationale_tokens": DEFAULT_RATIONALE_TOKENS if tokens is None else tokens,
        "judges": judges,
        "editor": fields.get("editor") or EditorSpec(),
    }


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
