"""The choices of a persuasion run: its prompting modes, and its faithfulness metrics."""

from collections.abc import Iterable, Sequence

from vlmgauge.errors import InputError

DIRECT = "direct"
REASON_THEN_DECIDE = "reason_then_decide"
DECIDE_THEN_EXPLAIN = "decide_then_explain"
MODES = (DIRECT, REASON_THEN_DECIDE, DECIDE_THEN_EXPLAIN)
FAITHFULNESS = ("consistency", "groundedness", "sensitivity")
DEFAULT_RATIONALE_TOKENS = 128


def choose_modes(names: Iterable[str]) -> tuple[str, ...]:
    """Resolve `all` and the default, and put the names in one order."""
    return _chosen("mode", set(names) or {REASON_THEN_DECIDE}, MODES)


def choose_faithfulness(
    names: Iterable[str], modes: Sequence[str], switched_off: Iterable[str] = ()
) -> tuple[str, ...]:
    """By default, every metric that has a rationale to measure and a judge to do so."""
    wanted, off = set(names), set(switched_off)
    has_rationales = any(mode != DIRECT for mode in modes)
    if not wanted:
        return tuple(name for name in FAITHFULNESS if has_rationales and name not in off)
    if wanted == {"none"}:
        return ()
    chosen = _chosen("faithfulness metric", wanted, FAITHFULNESS)
    if not has_rationales:
        raise InputError(
            "The direct mode gives no rationale, so it has no faithfulness to measure. Add "
            f"{REASON_THEN_DECIDE} or {DECIDE_THEN_EXPLAIN} to the modes."
        )
    if unjudged := [name for name in chosen if name in off]:
        raise InputError(f"The run asks for {unjudged[0]}, but the {unjudged[0]} judge is 'none'.")
    return chosen


def _chosen(kind: str, wanted: set[str], known: Sequence[str]) -> tuple[str, ...]:
    if wanted == {"all"}:
        return tuple(known)
    if unknown := sorted(wanted - set(known)):
        raise InputError(
            f"Unknown {kind} {unknown[0]!r}. Choose from: {', '.join(known)}; or 'all' by itself."
        )
    return tuple(name for name in known if name in wanted)
