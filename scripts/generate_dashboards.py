"""Writes the Grafana dashboards, or with --check fails if the committed ones are stale."""

import json
import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

FOLDER = Path(__file__).parents[1] / "deploy/helm/vlmgauge/files/dashboards"
SOURCE = style.DataSourceRef(type_val="prometheus", uid="${source}")
# With several values allowed, Grafana escapes them for a regular expression.
SERIES = '{line=~"$line",dataset=~"$dataset",grid=~"$grid"}'
JOBS = '{job=~"vlmgauge.*"}'
WHO = "{{line}} · {{dataset}} · {{grid}}"
PERCENT, PLAIN = "percentunit", "none"
# Grafana names no colour-blind palette, so these are Okabe and Ito's.
BLUE, VERMILION = "#0072B2", "#D55E00"


def _fill(panel: Any, title: str, queries: dict[str, str], unit: str, about: str, span: int) -> Any:
    """`queries` maps each query to its legend."""
    over_time = isinstance(panel, timeseries.Panel)
    for letter, (query, legend) in zip("ABCDEFGH", queries.items(), strict=False):
        target = prometheus.Dataquery().expr(query).legend_format(legend).ref_id(letter)
        panel.with_target((target.range() if over_time else target.instant()).datasource(SOURCE))
    return panel.title(title).description(about).datasource(SOURCE).unit(unit).span(span)


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _colours(panel: Any, bad_below: float | None) -> Any:
    steps = [model.Threshold(color=BLUE)]
    if bad_below is not None:
        steps = [model.Threshold(color=VERMILION), model.Threshold(value=bad_below, color=BLUE)]
    absolute = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE)
    return panel.thresholds(absolute.steps(steps))


def graph(title: str, queries: dict[str, str], unit: str, about: str = "", span: int = 12) -> Any:
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    panel = timeseries.Panel().height(8).legend(legend.display_mode(style.LegendDisplayMode.LIST))
    return _fill(panel, title, queries, unit, about, span)


def steps(title: str, queries: dict[str, str], unit: str, about: str = "", span: int = 12) -> Any:
    """A figure holds until the next run, so a slope between two would be invented."""
    panel = graph(title, queries, unit, about, span)
    return panel.line_interpolation(style.LineInterpolation.STEP_AFTER).line_width(2)


def number(title: str, query: str, legend: str, unit: str, bad_below: float | None = None) -> Any:
    panel = stat.Panel().height(4).reduce_options(_last_value())
    panel.text_mode(style.BigValueTextMode.VALUE_AND_NAME).graph_mode(style.BigValueGraphMode.NONE)
    return _colours(_fill(panel, title, {query: legend}, unit, "", 6), bad_below)


def bars(title: str, query: str, legend: str, unit: str, bad_below: float | None = None) -> Any:
    panel = bargauge.Panel().height(10).reduce_options(_last_value())
    panel.orientation(style.VizOrientation.HORIZONTAL).display_mode(style.BarGaugeDisplayMode.BASIC)
    return _colours(_fill(panel, title, {query: legend}, unit, "", 8), bad_below)


def figure(name: str) -> str:
    return f"vlmgauge_{name}{SERIES}"


def figures(**legends: str) -> dict[str, str]:
    return {figure(name): f"{legend}: {WHO}" for name, legend in legends.items()}


def dashed(panel: Any, names: str) -> Any:
    dashes = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [6, 6]})
    return panel.override_by_regexp(names, [dashes])


def board(uid: str, title: str, since: str, rows: dict[str, list[Any]]) -> dashboard.Dashboard:
    built = dashboard.Dashboard(title).uid(uid).tags(["vlmgauge"]).time(since, "now").refresh("1m")
    built.tooltip(model.DashboardCursorSync.CROSSHAIR)
    built.with_variable(dashboard.DatasourceVariable("source").label("Source").type("prometheus"))
    narrowed: list[str] = []
    for name, label in (("line", "Model line"), ("dataset", "Dataset"), ("grid", "Grid")):
        known = '__name__=~"vlmgauge_(last_run_timestamp_seconds|estimate_progress_ratio)"'
        variable = dashboard.QueryVariable(name).label(label).datasource(SOURCE)
        variable.query(f"label_values({{{','.join([known, *narrowed])}}}, {name})")
        variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        variable.current(model.VariableOption(text="All", value="$__all"))
        built.with_variable(variable.multi(True).include_all(True).all_value(".*"))
        narrowed.append(f'{name}=~"${name}"')
    for row, panels in rows.items():
        built.with_row(dashboard.Row(row))
        for panel in panels:
            built.with_panel(panel)
    return built


def drift() -> dashboard.Dashboard:
    ras = figures(ras="RAS", ras_low="95% low", ras_high="95% high", ras_baseline="Baseline")
    faithfulness = figures(consistency="Consistency", groundedness="Groundedness")
    coverage = figures(
        consistency_coverage="Consistency",
        groundedness_coverage="Groundedness",
        sensitivity_coverage="Sensitivity",
    )
    by_judges = (
        "A judge's verdicts. The panels below say how well it agrees with people, or that this was "
        "not measured."
    )
    part = "From part of the grid: a run in progress, or a gate that stopped early."
    estimate = f"Estimate ({{{{state}}}}): {WHO}"
    rows = {
        "Now": [
            number("RAS against the baseline", figure("ras_drift"), WHO, PLAIN, -0.02),
            number(
                "Corrupted accuracy against the baseline",
                figure("corrupted_accuracy_drift"),
                WHO,
                PERCENT,
                -0.03,
            ),
            number(
                "Latest verdict", f"{figure('verdict')} == 1", f"{{{{verdict}}}}: {WHO}", PLAIN
            ).text_mode(style.BigValueTextMode.NAME),
            number(
                "Since the last run", f"time() - {figure('last_run_timestamp_seconds')}", WHO, "s"
            ),
        ],
        "Robustness, from runs that scored their whole grid": [
            dashed(
                steps(
                    "RAS", ras, PLAIN, "A model that ignores the image has 0. Read with accuracy."
                ),
                "^(95%|Baseline).*",
            ),
            steps(
                "Accuracy", figures(clean_accuracy="Clean", corrupted_accuracy="Corrupted"), PERCENT
            ),
            steps(
                "Drift from the pinned baseline",
                figures(ras_drift="RAS", corrupted_accuracy_drift="Corrupted accuracy"),
                PLAIN,
            ),
            steps(
                "RAS by the clean answer",
                figures(ras_destructive="Was right", ras_corrective="Was wrong"),
                PLAIN,
            ),
            steps("ECE", figures(clean_ece="Clean", corrupted_ece="Corrupted"), PLAIN, span=8),
            steps("Silent degradation", {figure("silent_degradation_rate"): WHO}, PERCENT, span=8),
            steps("Option mass", {figure("option_mass"): WHO}, PERCENT, span=8),
        ],
        "Where, in the latest whole run": [
            bars(title, query, f"{legend}: {WHO}", PLAIN, 0)
            for title, query, legend in (
                ("RAS by corruption", f"sort({figure('ras_by_corruption')})", "{{corruption}}"),
                ("RAS by severity", figure("ras_by_severity"), "Severity {{severity}}"),
                (
                    "Lowest RAS",
                    f"bottomk(10, {figure('ras_by_condition')})",
                    "{{corruption}} {{severity}}",
                ),
            )
        ],
        "How answers change, which needs no labels": [
            steps(title, {figure(name): WHO}, unit, span=8)
            for title, name, unit in (
                ("Answers that corruption changes", "answer_flip_rate", PERCENT),
                ("Divergence from clean, in bits", "divergence", PLAIN),
                ("Confidence on clean images", "clean_confidence", PERCENT),
            )
        ],
        "Persuasion and faithfulness": [
            steps("Persuasion accuracy", {figure("persuasion_accuracy"): WHO}, PERCENT),
            steps("Consistency and groundedness", faithfulness, PERCENT, by_judges),
            steps(
                "Sensitivity",
                {figure("sensitivity"): WHO},
                PLAIN,
                "In log-odds. How well its planner and its confirming judge agree with people was "
                "not measured.",
            ),
            steps(
                "Coverage", coverage, PERCENT, "The share of rationales that each metric scored."
            ),
            steps(
                "How well the judges agree with people",
                {figure("judge_balanced_accuracy"): f"{{{{role}}}} on {{{{labels}}}}: {WHO}"},
                PLAIN,
                "Balanced accuracy against people's labels. Chance is 0.5.",
            ),
            number(
                "Judge measured against people",
                figure("judge_measured"),
                f"{{{{role}}}}: {WHO}",
                "bool_yes_no",
            )
            .span(12)
            .height(8),
        ],
        "Estimates, which are not finished figures": [
            dashed(steps(title, {figure(name): estimate}, unit, part, 8), ".*")
            for title, name, unit in (
                ("Estimated RAS", "ras_estimate", PLAIN),
                ("Estimated corrupted accuracy", "corrupted_accuracy_estimate", PERCENT),
                ("Share of the grid scored", "estimate_progress_ratio", PERCENT),
            )
        ],
    }
    return board("vlmgauge-drift", "Robustness drift", "now-30d", rows)


def health() -> dashboard.Dashboard:
    def rate(metric: str, by: str, where: str = "") -> str:
        return f"sum by ({by}) (rate(vlmgauge_{metric}{where}[$__rate_interval]))"

    rpc = "{{job}} {{method}}"
    requests = rate("requests_total", "job, method")
    errors = rate("requests_total", "job, method", '{code!~"OK|CANCELLED"}')
    # A watch lasts as long as its run.
    waits = rate("request_duration_seconds_bucket", "job, method, le", '{method!="WatchRun"}')
    batches = (rate(f"model_batch_size_{part}", "instance") for part in ("sum", "count"))
    cached, cells = rate("cells_total", "job", '{outcome="cached"}'), rate("cells_total", "job")
    rows = {
        "Now": [
            number("Replicas up", f"sum by (job) (up{JOBS})", "{{job}}", PLAIN, 1),
            number("Active runs", "sum(vlmgauge_active_runs)", "Runs", PLAIN),
            number("Monitors in order", "1 - vlmgauge_monitor_trouble", "{{monitor}}", "bool", 1),
            number(
                "Since the last run", f"time() - {figure('last_run_timestamp_seconds')}", WHO, "s"
            ),
        ],
        "Monitors": [
            steps(
                "Findings",
                {"vlmgauge_monitor_finding == 1": "{{monitor}}: {{event}}"},
                PLAIN,
                "Whatever was not a pass, and monitors that are overdue.",
            ),
            steps(
                "Not yet taken by the webhook", {"vlmgauge_undelivered_findings": "Findings"}, PLAIN
            ),
        ],
        "Requests": [
            graph("Requests", {requests: rpc}, "reqps", span=8),
            graph("Errors", {f"{errors} or 0 * {requests}": rpc}, "reqps", span=8),
            graph(
                "Latency, 95th percentile", {f"histogram_quantile(0.95, {waits})": rpc}, "s", span=8
            ),
        ],
        "Work": [
            graph("Cells a second", {rate("cells_total", "outcome"): "{{outcome}}"}, PLAIN),
            graph("Cache hits", {f"{cached} / {cells}": "Share of cells"}, PERCENT),
            graph("Model queue", {"vlmgauge_model_queue_depth": "{{instance}}"}, PLAIN),
            graph("Mean batch size", {" / ".join(batches): "{{instance}}"}, PLAIN),
        ],
        "Memory": [
            graph("Processes", {f"process_resident_memory_bytes{JOBS}": "{{instance}}"}, "bytes"),
            graph("GPUs", {"vlmgauge_gpu_memory_bytes": "{{instance}} GPU {{gpu}}"}, "bytes"),
        ],
    }
    return board("vlmgauge-health", "Service health", "now-6h", rows)


def main(check: bool) -> None:
    for name, builder in (("drift", drift()), ("health", health())):
        built = json.loads(JSONEncoder().encode(builder.build()))
        for place, panel in enumerate(built["panels"], 1):
            panel["id"] = place
        path, text = FOLDER / f"{name}.json", json.dumps(built, indent=1, sort_keys=True) + "\n"
        if not check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is stale. Run `make dashboards`.")


if __name__ == "__main__":
    main(check="--check" in sys.argv[1:])
