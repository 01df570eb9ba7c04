"""The look that every chart shares. A chart is Plotly's JSON, which the page draws."""

import html
from collections.abc import Sequence
from typing import Any, TypeAlias

from vlmgauge.comparison.wording import printable
from vlmgauge.core.summary import Estimate
from vlmgauge.metrics.registry import metric_named

Json: TypeAlias = dict[str, Any]

# Okabe and Ito's colours, which stay apart under every common colour blindness. report.css has
# the same ones. Whatever a colour says, a shape, a place or a word says too.
WORSE, BETTER, AMBER = "#d55e00", "#0072b2", "#e69f00"
INK, MUTED, FAINT, RULE = "#1c2230", "#5b6475", "#c3c9d4", "#eceef2"
SIDE_COLOURS = {"alone": "#4f35a8", "candidate": "#4f35a8", "baseline": "#8a93a5"}
_FONT = "Inter, system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif"


def label(*lines: str) -> str:
    """Plotly reads tags and links in any text, so everything that it shows passes through here."""
    return "<br>".join(html.escape(printable(line), quote=False) for line in lines)


def chart(traces: Sequence[Json], x: Json, y: Json, height: int = 300, **layout: Any) -> Json:
    return {
        "data": list(traces),
        "layout": {
            "height": height,
            "margin": {"l": 8, "r": 12, "t": 10, "b": 8},
            "font": {"family": _FONT, "size": 12, "color": MUTED},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "showlegend": False,
            "dragmode": False,
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": INK, "bordercolor": INK, "font": {"color": "#fff"}},
            "xaxis": x,
            "yaxis": y,
            **layout,
        },
    }


def axis(title: str = "", **settings: Any) -> Json:
    return {
        "title": {"text": label(title), "standoff": 10, "font": {"size": 12}},
        "ticks": "",
        "automargin": True,
        "fixedrange": True,
        "gridcolor": RULE,
        "zerolinecolor": FAINT,
        "ticklabelstandoff": 6,
        **settings,
    }


def metric_axis(name: str, title: str = "", **settings: Any) -> Json:
    return axis(title, **{"tickformat": ".1~%" if metric_named(name).is_rate else "", **settings})


def points(x: Sequence[Any], y: Sequence[Any], hints: Sequence[str], **look: Any) -> Json:
    """`hints` are made by `label`, and shown on hover."""
    hover = {"hovertext": list(hints), "hoverinfo": "text" if hints else "skip"}
    return {"type": "scatter", "x": list(x), "y": list(y), "mode": "markers", **hover, **look}


def whiskers(figures: Sequence[Estimate], colour: str) -> Json:
    def reach(end: float | None, value: float | None) -> float | None:
        return None if end is None or value is None else abs(end - value)

    return {
        "type": "data",
        "array": [reach(figure.high, figure.value) for figure in figures],
        "arrayminus": [reach(figure.low, figure.value) for figure in figures],
        "color": colour,
        "thickness": 1.2,
        "width": 0,
    }


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"
