"""Renders templates as whole pages, with their scripts and the policy that confines them."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from vlmgauge.core.tasks import task_named
from vlmgauge.metrics.registry import metric_named
from vlmgauge.report import phrasing
from vlmgauge.report.gallery import data_uri
from vlmgauge.report.subject import figure_of

# Plotly sets styles as it draws. With nothing to fetch, a style cannot reach outside the page.
_LOCKED = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)
SERVED_POLICY = f"{_LOCKED}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_WORDS = (
    "amount bare capital clip condition_words counted in_full is_clear percent rule_demand "
    "rule_name signed span spelt unit"
)


class Script(NamedTuple):
    text: str
    digest: str


@cache
def scripts() -> Mapping[str, Script]:
    sources = {
        "plotly.js": files("plotly") / "package_data" / "plotly.min.js",
        "report.js": files("vlmgauge.report") / "static" / "report.js",
    }
    texts = {name: source.read_text("utf-8") for name, source in sources.items()}
    return {
        name: Script(text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())
        for name, text in texts.items()
    }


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
        "data_uri": data_uri,
        "figure_of": figure_of,
        "version": version("vlmgauge"),
        "stylesheet": (files("vlmgauge.report") / "static" / "report.css").read_text("utf-8"),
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
