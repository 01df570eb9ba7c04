"""Puts a report together."""

from collections.abc import Sequence
from typing import Any

from vlmgauge.report import confidence, headline, tables
from vlmgauge.report.cases import Case, find_cases, find_rationales
from vlmgauge.report.curves import severity_curves
from vlmgauge.report.findings import findings
from vlmgauge.report.gallery import Fetch, Gallery
from vlmgauge.report.heat_map import heat_maps
from vlmgauge.report.pages import render_page
from vlmgauge.report.subject import Subject


class Report:
    def __init__(self, subject: Subject, fetch: Fetch | None = None) -> None:
        """Without `fetch` there are no questions or images, and the page says why."""
        cases, rationales = find_cases(subject), find_rationales(subject)
        self.gallery = Gallery(subject, cases, rationales, fetch)
        self._context: dict[str, Any] = {
            "subject": subject,
            "gallery": self.gallery,
            "cases": cases,
            "rationales": rationales,
            "headline": headline.headline(subject),
            "caveats": list(headline.caveats(subject)),
            "warnings": headline.warnings(subject),
            "failures": list(headline.failed_cells(subject)),
            "findings": findings(subject),
            "heat_maps": heat_maps(subject),
            "case_of": _first_cases(cases),
            "curves": severity_curves(subject),
            "charts": _confidence_charts(subject, cases),
            "tables": tables,
        }

    def html(self, *, served: bool = False) -> bytes:
        return render_page("report.html", served=served, **self._context)


def _first_cases(cases: Sequence[Case]) -> dict[str, int]:
    """The number of the first case under each corruption, and under each condition."""
    return {
        name: case.number
        for case in reversed(cases)
        for name in (case.cell.corruption, str(case.cell.condition))
        if name
    }


def _confidence_charts(subject: Subject, cases: Sequence[Case]) -> dict[str, list[Any]]:
    """One of each kind for each side."""
    sides, charts = subject.sides, {}
    if subject.has("ras"):
        marked = {case.row: case.number for case in cases}
        charts["plane"] = [confidence.plane(subject, side, marked) for side in sides]
        charts["parts"] = [confidence.parts_of_ras(subject, side) for side in sides]
    if subject.has("clean_accuracy") or subject.has("corrupted_accuracy"):
        charts["reliability"] = [confidence.reliability(subject, side) for side in sides]
    return charts
