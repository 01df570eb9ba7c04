"""What a candidate must meet: the default rules, and those from flags or from a file."""

import difflib
import json
import math
import os
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from vlmgauge.core.conditions import BLANK, CLEAN, Condition
from vlmgauge.core.errors import InputError
from vlmgauge.core.plugins import load_plugins
from vlmgauge.core.records import validate
from vlmgauge.core.verdicts import Policy, Rule
from vlmgauge.metrics.registry import METRICS, Metric
from vlmgauge.metrics.scores import CONDITION_DIMENSIONS, DIMENSIONS, condition_label
from vlmgauge.tables.text import unique_keys

# A model that always says the same has no flips at all, so these need the floor beside them.
_WITHOUT_LABELS = (
    Rule(metric="answer_agreement", floor=0.9),
    Rule(metric="answer_flip_rate", max_drop=0.03),
    Rule(metric="divergence", max_drop=0.02),
)


def default_rules(measured: Collection[str], *, unlabelled: bool = False) -> tuple[Rule, ...]:
    """Those on the metrics that were measured."""
    guarded = (
        Rule(metric=name, max_drop=metric.default_drop)
        for name, metric in METRICS.items()
        if metric.default_drop is not None
    )
    rules = (*(_WITHOUT_LABELS if unlabelled else ()), *guarded)
    return tuple(rule for rule in rules if rule.metric in measured)


def policy_from_max_drops(max_drops: Iterable[str], *, check: bool = True) -> Policy:
    """The policy of `--max-drop` options. `check` is as for `load_policy`.

    Examples:
        >>> policy_from_max_drops(["ras=0.01", "clean_accuracy=0.02"])
    """
    rules = []
    for text in max_drops:
        name, _, number = text.partition("=")
        try:
            rules.append(Rule.model_validate({"metric": name.strip(), "max_drop": number}))
        except ValueError:
            raise InputError(f"{text!r} is not METRIC=NUMBER, such as ras=0.01.") from None
    policy = Policy(rules=tuple(rules))
    if check:
        check_policy(policy)
    return policy


def check_policy(
    policy: Policy,
    *,
    conditions: Collection[Condition] | None = None,
    categories: Collection[str | None] | None = None,
    modes: Collection[str] | None = None,
    labels: Sequence[Collection[str]] | None = None,
) -> None:
    """Raise an `InputError` that names every rule that cannot be applied.

    Given a grid's conditions, categories or modes, it also finds rules that would have no cells.
    `labels` holds the roles that people labelled in the baseline, and in the candidate. A grid that
    comes without it has none, as in a gate.

    Examples:
        >>> check_policy(Policy(rules=[Rule(metric="ras", max_drop=0.01)]))
    """
    load_plugins()
    if labels is None and conditions is not None:
        labels = ((), ())
    faults = [
        f"Rule {number} ({rule.subject}): {fault}"
        for number, rule in enumerate(policy.rules, 1)
        if (
            fault := _fault(rule)
            or (labels and _label_fault(rule, *labels))
            or _grid_fault(rule, conditions, {"category": categories, "mode": modes})
        )
    ]
    if faults:
        raise InputError("\n".join(faults))


def idle_limits(rule: Rule) -> Iterator[str]:
    """A warning for each limit that no figure can break: a way to switch it off, or a slip."""
    low, high = METRICS[rule.metric].bounds
    for name, limit, loosest in (
        ("max_drop", rule.max_drop, high - low),
        ("floor", rule.floor, low),
        ("ceiling", rule.ceiling, high),
    ):
        if limit == loosest:
            yield (
                f"The {name} of {limit:g} on {rule.subject} can never fail. Limits are in the "
                f"metric's own units, and it runs from {low:g} to {high:g}: 0.01 is one point."
            )


def _fault(rule: Rule) -> str | None:
    metric = METRICS.get(rule.metric)
    if metric is None:
        close = difflib.get_close_matches(rule.metric.lower(), METRICS, n=3)
        return (
            f"unknown metric. Choose from: {', '.join(close or METRICS)}. "
            "A plug-in's must be loaded, with --plugin."
        )
    return _slice_fault(rule, metric) or _limit_fault(rule, metric)


def _slice_fault(rule: Rule, metric: Metric) -> str | None:
    if not rule.slice:
        return None
    dimension, _, value = rule.slice.partition("=")
    if dimension not in DIMENSIONS or not value:
        return f"a slice is DIMENSION=VALUE, where DIMENSION is one of: {', '.join(DIMENSIONS)}."
    if dimension not in metric.dimensions:
        why = " It is measured on clean images." if dimension in CONDITION_DIMENSIONS else ""
        return f"{metric.name} has no figure by {dimension}.{why * (metric.cells == 'clean')}"
    return None


def _label_fault(rule: Rule, baseline: Collection[str], candidate: Collection[str]) -> str | None:
    metric = METRICS[rule.metric]
    if metric.needs != "labels":
        return None
    if metric.rests_on not in candidate:
        return (
            f"it needs people's {metric.rests_on} labels for the candidate's rationales. Only "
            "compare takes them, with --labels, once the run has ended."
        )
    if rule.max_drop is not None and metric.rests_on not in baseline:
        return (
            "a drop needs labels for the baseline's own rationales too. Give --baseline-labels, "
            "or give the rule a floor."
        )
    return None


def _grid_fault(
    rule: Rule,
    conditions: Collection[Condition] | None,
    values: Mapping[str, Collection[str | None] | None],
) -> str | None:
    dimension, _, value = rule.slice.partition("=")
    present = values.get(dimension)
    if conditions is not None:
        corrupted = set(conditions) - {CLEAN, BLANK}
        if METRICS[rule.metric].cells == "corrupted" and not corrupted:
            return "it needs corrupted cells, and no corruption is run."
        if METRICS[rule.metric].only_with == "blank" and BLANK not in conditions:
            return "it needs a blank image. Add blank to --corruptions."
        if dimension in CONDITION_DIMENSIONS:
            present = [condition_label(dimension, condition) for condition in corrupted]
    if present is None or value in present:
        return None
    known = ", ".join(sorted({name for name in present if name is not None})[:30]) or "none"
    return f"the grid has no such {dimension}. It has: {known}."


def _limit_fault(rule: Rule, metric: Metric) -> str | None:
    limits = [limit for limit in (rule.max_drop, rule.floor, rule.ceiling) if limit is not None]
    if not limits:
        return "it sets no limit. Give max_drop, floor or ceiling."
    if not all(map(math.isfinite, limits)):
        return "a limit must be a finite number."
    low, high = metric.bounds
    if rule.max_drop is not None:
        if metric.only_with == "baseline":
            bound = "floor" if metric.worse == "lower" else "ceiling"
            return f"{metric.name} is measured from the baseline already. Give it a {bound}."
        if metric.worse is None:
            return (
                f"{metric.name} has no worse direction, so it cannot drop. Give a floor or ceiling."
            )
        if rule.max_drop < 0:
            return "max_drop is the size of a drop, and cannot be negative."
        if rule.max_drop > high - low:
            return f"{metric.name} cannot drop by {rule.max_drop:g}. For 3 points, write 0.03."
    if rule.floor is not None and metric.worse == "higher":
        return f"a lower {metric.name} is better, so give it a ceiling, not a floor."
    if rule.ceiling is not None and metric.worse == "lower":
        return f"a higher {metric.name} is better, so give it a floor, not a ceiling."
    for limit in (rule.floor, rule.ceiling):
        if limit is not None and not low <= limit <= high:
            return f"{limit:g} is outside the range of {metric.name}, {low:g} to {high:g}."
    if rule.floor is not None and rule.ceiling is not None and rule.floor > rule.ceiling:
        return "its floor is above its ceiling."
    return None


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for the record to read: YAML's own guesses make `no` a 0."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return unique_keys([(key.value, mapping[key.value]) for key, _ in node.value])


def load_policy(path: str | os.PathLike[str], *, check: bool = True) -> Policy:
    """Read a gate's rules from YAML, JSON or TOML.

    Anything that is not understood is an error, since a rule that is skipped always passes. Turn
    `check` off for a metric that only the server has a plug-in for: the server checks the rules.

    Examples:
        >>> vlmgauge.compare(before, after, vlmgauge.load_policy("policy.yaml"))
    """
    try:
        content = Path(path).read_bytes()
        data = _parse(content.decode(json.detect_encoding(content)), Path(path).suffix.lower())
        if not isinstance(data, dict) or not data.get("rules", "within_noise" in data):
            raise InputError("it needs a list under `rules`. For the default policy, give no file.")
        policy = validate(data, Policy)
        for number, rule in enumerate(policy.rules, 1):
            if _has_blank_slice(rule):
                raise InputError(
                    f"Rule {number} ({rule.metric}): its slice is empty. Give DIMENSION=VALUE, "
                    "or leave the key out for the whole grid."
                )
        if check:
            check_policy(policy)
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"Cannot use the policy {path}: it is not UTF-8 text.") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot use the policy {path}: {error}") from None
    return policy


def _has_blank_slice(rule: Rule) -> bool:
    """A variable that a template left unset must not widen a rule to the whole dataset."""
    given = rule.model_fields_set
    # A program that saved a `Policy` spelt out every default, and an empty slice is one of them.
    return "slice" in given and not rule.slice and given != set(Rule.model_fields)


def _parse(text: str, suffix: str) -> object:
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix == ".json":
        return json.loads(text, object_pairs_hook=unique_keys)
    return yaml.load(text, _Loader)
