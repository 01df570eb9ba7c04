"""A comparison as JUnit XML for a CI system, and as Markdown for a pull request."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from vlmgauge.comparison import wording
from vlmgauge.comparison.wording import interval, number, printable
from vlmgauge.core.verdicts import Comparison

# An underscore inside a word is plain text already, and metric names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$!]|(?<![^\W_])_|_(?![^\W_])")
# A mention or a bare address would notify someone or become a link.
_AUTOLINK = re.compile(r"@|:(?=//)|(?<=www)\.")


def to_junit(comparison: Comparison) -> str:
    """JUnit XML, with a test for each rule, and one for whether the data can be trusted.

    What is inconclusive is an error, because CI systems show a skipped test as green.

    Examples:
        >>> Path("gate.xml").write_text(vlmgauge.to_junit(comparison))
    """
    suite = ElementTree.Element("testsuite", name="vlmgauge")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in (
        ("verdict", comparison.verdict),
        ("cells_planned", comparison.cells.planned),
        ("cells_used", comparison.cells.used),
        ("estimated", comparison.estimated),
        ("incomplete", comparison.incomplete),
    ):
        ElementTree.SubElement(properties, "property", name=name, value=str(value).lower())

    def add_case(name: str, result: str | None, message: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname="vlmgauge", name=printable(name))
        if result:
            ElementTree.SubElement(case, result, message=printable(message))
        ElementTree.SubElement(case, "system-out").text = printable(message)

    unsettled = "skipped" if comparison.verdict == "fail" else "error"
    for outcome in comparison.rules:
        result = {"pass": None, "fail": "failure", "inconclusive": unsettled}[outcome.verdict]
        add_case(f"{outcome.rule.subject}: {outcome.rule.demand}", result, outcome.reason)
    add_case(
        "the data can support a verdict",
        "error" if comparison.blockers or not comparison.rules else None,
        " ".join(comparison.blockers) or wording.basis(comparison),
    )
    notes = (
        *(wording.headline(comparison), wording.basis(comparison), *comparison.warnings),
        *comparison.judge_notes,
        *wording.agreement(comparison),
        *map(wording.flip_in_words, wording.worst_items(comparison.flips)),
    )
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, notes))

    paths = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    counts = {name: str(len(suite.findall(f"testcase{path}"))) for name, path in paths.items()}
    suite.attrib.update(counts)
    root = ElementTree.Element("testsuites", {k: n for k, n in counts.items() if k != "skipped"})
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def to_markdown(comparison: Comparison) -> str:
    """The verdict, the rules and what moved most, for a comment on a pull request.

    Examples:
        >>> print(vlmgauge.to_markdown(vlmgauge.compare(before, after)))
    """
    blocks = [f"## vlmgauge {escaped(wording.headline(comparison))}", wording.basis(comparison)]
    if comparison.blockers:
        blocks += ["**No pass is possible:**", bullets(comparison.blockers)]
    if comparison.warnings:
        blocks += ["### Warnings", bullets(comparison.warnings), "### Rules"]
    rules = (
        (
            outcome.rule.subject,
            outcome.rule.demand,
            number(outcome.baseline.value),
            number(outcome.candidate.value),
            number(outcome.difference.value, signed=True),
            interval(outcome.difference, signed=True),
            outcome.verdict.upper() if outcome.verdict == "fail" else outcome.verdict,
        )
        for outcome in comparison.rules
    )
    header = ("Metric", "Rule", "Baseline", "Candidate", "Change", "95% interval", "Result")
    blocks.append(table(header, rules))
    if reasons := wording.reasons(comparison):
        blocks.append(bullets(reasons))
    if comparison.judge_notes:
        blocks += ["### The judges", bullets(comparison.judge_notes)]
    if comparison.movers:
        movers = (
            (
                mover.slice,
                mover.metric,
                number(mover.difference.value, signed=True),
                interval(mover.difference, signed=True),
            )
            for mover in comparison.movers[: wording.MOVERS_SHOWN]
        )
        blocks += ["### What moved most", table(("Slice", "Metric", "Change", header[5]), movers)]
    blocks += ["### Flipped answers", *wording.agreement(comparison)]
    blocks.append(wording.changed_answers(comparison))
    if worst := wording.worst_items(comparison.flips):
        blocks.append(bullets(map(wording.flip_in_words, worst)))
    return "\n\n".join(blocks) + "\n"


def escaped(text: str) -> str:
    return _AUTOLINK.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", printable(text)))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)
