"""Renders a report, or any page, with its scripts and the policy that confines them."""

import base64
import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from vlmgauge.core.cells import Cell
from vlmgauge.core.digests import digest_of
from vlmgauge.core.items import Item
from vlmgauge.core.tasks import task_named
from vlmgauge.metrics.registry import metric_named
from vlmgauge.report import conditions, confidence, headline, phrasing, tables
from vlmgauge.report.cases import Case, find_cases, find_rationales
from vlmgauge.report.curves import severity_curves
from vlmgauge.report.exhibits import Source
from vlmgauge.report.explorer.building import build_index, listed_cells
from vlmgauge.report.explorer.index import OUTCOMES
from vlmgauge.report.explorer.item_page import item_context
from vlmgauge.report.explorer.listing import PAGE_SIZE, link, turns_by_condition
from vlmgauge.report.explorer.references import rule_reference
from vlmgauge.report.findings import findings
from vlmgauge.report.gallery import Gallery, Suppliers, pictures_of_cases, pictures_worst_first
from vlmgauge.report.heat_map import heat_maps
from vlmgauge.report.subject import Subject, figure_of

# Plotly sets styles as it draws. With nothing to fetch, a style cannot reach outside the page.
_LOCKED = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)
SERVED_POLICY = f"{_LOCKED}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_SOURCE_SUFFIXES = (".py", ".html", ".css", ".js")
_WORDS = (
    "amount bare capital cell_name clip condition_words counted in_full is_clear percent "
    "rule_demand rule_name signed size span spelt unit"
)


class Script(NamedTuple):
    text: str
    digest: str


@cache
def scripts() -> Mapping[str, Script]:
    sources = {
        "plotly.js": files("plotly") / "package_data" / "plotly.min.js",
        "report.js": files("vlmgauge.report") / "static" / "report.js",
        "explorer.js": files("vlmgauge.report") / "static" / "explorer.js",
    }
    texts = {name: source.read_text("utf-8") for name, source in sources.items()}
    return {
        name: Script(text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())
        for name, text in texts.items()
    }


@cache
def code_digest() -> str:
    """Changes whenever the same cells could give another page."""
    sources = sorted(Path(__file__).parent.rglob("*"))
    texts = [one.read_text("utf-8") for one in sources if one.suffix in _SOURCE_SUFFIXES]
    return digest_of([version("vlmgauge"), version("plotly"), texts])


@cache
def _environment(packages: tuple[str, ...]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    environment.globals |= {name: getattr(phrasing, name) for name in _WORDS.split()}
    environment.globals |= {
        "metric_named": metric_named,
        "task_named": task_named,
        "cells_link": link,
        "figure_of": figure_of,
        "version": version("vlmgauge"),
        "stylesheet": "".join(
            (files("vlmgauge.report") / "static" / name).read_text("utf-8")
            for name in ("report.css", "explorer.css")
        ),
    }
    return environment


def render_page(
    template: str, *, served: bool, package: str | None = None, **context: Any
) -> bytes:
    """A served page links to its scripts, and any other holds them.

    `package` has further templates.
    """
    allowed = " ".join(f"'sha256-{script.digest}'" for script in scripts().values())
    environment = _environment(("vlmgauge.report", *filter(None, [package])))
    page = environment.get_template(template).render(
        served=served, scripts=scripts(), policy=f"{_LOCKED}; script-src {allowed}", **context
    )
    return page.encode("utf-8", "backslashreplace")


def render_item(
    suppliers: Suppliers, roles: Sequence[str], cells: Sequence[Sequence[Cell]], item: Item | None
) -> bytes:
    """The markup that the explorer shows for one item. `cells` are each side's."""
    template = _environment(("vlmgauge.report",)).get_template("item.html")
    page = template.render(suppliers=suppliers, **item_context(roles, cells, item))
    return page.encode("utf-8", "backslashreplace")


class Report:
    def __init__(self, subject: Subject, source: Source | None = None) -> None:
        """Without `source` there are no images, and the page says why."""
        self.gallery = Gallery(subject, source)
        self.index = build_index(subject, self.gallery.items)
        self._subject = subject
        self._cases, self._rationales = find_cases(subject), find_rationales(subject)

    def served(self) -> bytes:
        """The page that asks the evaluator for its lists, items and images."""
        return self._render(held=None)

    def file(self) -> bytes:
        """The page that holds them."""
        gallery, index = self.gallery, self.index
        cases = pictures_of_cases(gallery.suppliers, (*self._cases, *self._rationales))
        gallery.fetch(cases, pictures_worst_first(gallery.suppliers, self._subject, index))
        sides = [_by_item(cells) for cells in listed_cells(self._subject)]
        pages = (
            render_item(
                gallery.suppliers,
                index.legend.roles,
                [side[item] for side in sides],
                gallery.items.get(item),
            )
            for item in index.ids
        )
        columns = json.dumps(index.as_json(), separators=(",", ":")).encode()
        return self._render(held={"index": _packed(columns), "items": list(map(_packed, pages))})

    def _render(self, held: Mapping[str, Any] | None) -> bytes:
        subject, turns = self._subject, turns_by_condition(self.index)
        return render_page(
            "report.html",
            served=held is None,
            held=held,
            subject=subject,
            gallery=self.gallery,
            suppliers=self.gallery.suppliers,
            legend=self.index.legend,
            outcomes=OUTCOMES,
            page_size=PAGE_SIZE,
            rule_reference=rule_reference,
            cases=self._cases,
            rationales=self._rationales,
            headline=headline.headline(subject),
            caveats=list(headline.caveats(subject)),
            warnings=headline.warnings(subject),
            failures=list(headline.failed_cells(subject)),
            findings=findings(subject, turns),
            heat_maps=heat_maps(subject, turns),
            breaking_rows=conditions.breaking_rows(subject),
            real_photos=list(conditions.real_photos(subject)),
            blank_figures=conditions.blank_figures(subject),
            right_when_blank=conditions.right_when_blank(subject),
            curves=severity_curves(subject),
            charts=_confidence_charts(subject, self._cases),
            tables=tables,
        )


def _by_item(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.item].append(cell)
    return groups


def _packed(data: bytes) -> str:
    """Compressed, so that a browser unpacks only what its reader opens."""
    return base64.b64encode(zlib.compress(data, zlib.Z_BEST_COMPRESSION)).decode()


def _confidence_charts(subject: Subject, cases: Sequence[Case]) -> dict[str, list[Any]]:
    """One of each kind for each side."""
    sides, charts = subject.sides, {}
    if subject.has("ras"):
        marked = {case.row: case.number for case in cases}
        charts["plane"] = [confidence.plane(subject, side, marked) for side in sides]
        charts["parts"] = [confidence.parts_of_ras(subject, side) for side in sides]
    if subject.has("clean_brier") or subject.has("corrupted_brier"):
        charts["reliability"] = [confidence.reliability(subject, side) for side in sides]
    return charts
