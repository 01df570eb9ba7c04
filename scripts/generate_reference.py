"""Writes the pages of docs/reference that come from the code's own tables and docstrings.

The SDK's and the command line's pages are filled in as the site is built. With --check, this fails
if a committed page is stale.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import griffe

from vlmgauge.core import settings
from vlmgauge.datasets import _columns
from vlmgauge.metrics import METRICS
from vlmgauge.v1 import corruption_pb2, evaluator_pb2, model_pb2
from vlmgauge_services.hosting.openapi import describe_service

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "docs" / "reference"
BANNER = "<!-- Generated from the code by `make reference`. -->"
_CLIENT, _SERVICES = "clients/vlmgauge", "services/vlmgauge_services"
_MODEL, _EVALUATOR = f"{_SERVICES}/model", f"{_SERVICES}/evaluator"
_TRANSFORMERS = f"{_MODEL}/backends/transformers"

# A rule that users rely on is stated in the docstring of the module that keeps it, so that the two
# change together. These are the modules, under the headings that they get.
DATASET_RULES = {
    "Kinds of item": f"{_CLIENT}/datasets/_kinds",
    "Tables": f"{_CLIENT}/tables/reader",
    "Encodings and sizes": f"{_CLIENT}/tables/source",
    "Workbooks": f"{_CLIENT}/tables/shown",
    "Folders and archives": f"{_CLIENT}/datasets/_files",
    "The hub": f"{_CLIENT}/datasets/_hub",
    "Cells": f"{_CLIENT}/datasets/cells",
    "Options": f"{_CLIENT}/datasets/_choices",
    "Multiple-choice answers": f"{_CLIENT}/datasets/_answers",
    "Free-text answers": f"{_CLIENT}/datasets/_free_text",
    "Conversations": f"{_CLIENT}/datasets/_conversations",
    "Placeholders": f"{_CLIENT}/datasets/_placeholders",
    "Image cells": f"{_CLIENT}/datasets/_drafts",
    "Images": f"{_CLIENT}/core/images",
    "Variants": f"{_CLIENT}/datasets/_variants",
    "Selecting and rotating": f"{_CLIENT}/datasets/_selection",
    "Published benchmarks": f"{_CLIENT}/datasets/_questions",
    "Persuasion": f"{_CLIENT}/datasets/_persuasion",
    "Columns": f"{_CLIENT}/datasets/_columns",
}
CHECKPOINT_RULES = {
    "Files of weights": f"{_CLIENT}/wire/weight_files",
    "Tensors": f"{_TRANSFORMERS}/weights",
    "Architectures": f"{_TRANSFORMERS}/architectures",
    "Processors": f"{_TRANSFORMERS}/processors",
    "Chat templates": f"{_TRANSFORMERS}/template",
    "Adapters": f"{_TRANSFORMERS}/adapters",
    "A shared base": f"{_TRANSFORMERS}/sharing",
    "Quantised formats": f"{_TRANSFORMERS}/quantization",
    "Fast paths": f"{_TRANSFORMERS}/self_check",
    "Batches": f"{_TRANSFORMERS}/batching",
    "Memory": f"{_MODEL}/pool",
    "The answer prefix": f"{_MODEL}/answer_prefix",
    "The check of the reading": f"{_EVALUATOR}/tasks/reading_check",
    "Thinking": f"{_MODEL}/thinking",
    "What vLLM is given": f"{_MODEL}/backends/vllm/backend",
    "GPUs for vLLM": f"{_MODEL}/backends/vllm/placement",
    "A shared engine": f"{_MODEL}/backends/vllm/sharing",
    "What an endpoint refuses": f"{_MODEL}/backends/endpoint/backend",
    "Calls to an endpoint": f"{_MODEL}/backends/endpoint/client",
    "Text and thinking at an endpoint": f"{_MODEL}/backends/endpoint/deployment",
    "Options that are not listed": f"{_MODEL}/backends/endpoint/readers",
    "The doctor": f"{_MODEL}/doctor/checks",
}
METHODS = {
    "Scorers": f"{_CLIENT}/core/scorers",
    "Warnings": f"{_CLIENT}/metrics/cautions",
    "Intervals": f"{_CLIENT}/metrics/intervals",
    "Early stopping": f"{_CLIENT}/comparison/gate",
    "The camera set": f"{_SERVICES}/corruption/_camera/__init__",
    "The fast engine": f"{_SERVICES}/corruption/_fast/__init__",
    "Consistency": f"{_EVALUATOR}/judges/consistency",
    "Groundedness": f"{_EVALUATOR}/judges/groundedness",
    "The steps of an edit": f"{_EVALUATOR}/editors/counterfactuals",
    "Editors": f"{_EVALUATOR}/editors/kinds",
    "Checking a judge": f"{_CLIENT}/judging/check",
    "Correcting a judge": f"{_CLIENT}/metrics/correction",
    "Replies in training": f"{_CLIENT}/curation/training/completions",
    "Cases in a report": f"{_CLIENT}/report/cases",
    "Work that kills a service": f"{_EVALUATOR}/sweep/quarantine",
}
FILES = {
    "Predictions": f"{_CLIENT}/predictions/rows",
    "Labels for a run": f"{_CLIENT}/predictions/labels",
    "Ratings": f"{_CLIENT}/judging/ratings_file",
    "Failures": f"{_CLIENT}/curation/training/failures",
    "Teacher records": f"{_CLIENT}/curation/teaching/export",
    "Findings": f"{_EVALUATOR}/monitoring/findings",
    "Names": f"{_CLIENT}/core/names",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def parsed(source: Path) -> griffe.Module:
    return griffe.visit(source.stem, source, source.read_text())


def docstrings(modules: dict[str, str]) -> Iterator[str]:
    for heading, module in modules.items():
        yield from (f"## {heading}", parsed(ROOT / f"{module}.py").docstring.value)


def settings_page() -> Iterator[str]:
    module = parsed(Path(settings.__file__))
    declared = module["Limits"].members | module["Settings"].members

    def default(name: str) -> str:
        value = settings.Settings.model_fields[name].default
        match value:
            case bool():
                return code([str(value).lower()])
            case int() | float():
                return f"{value:,.0f}" if value >= 10_000 else f"{value:g}"
            case str():
                return code([value])
            case tuple():
                return code(value)
        return ""

    yield inspect.getdoc(settings)
    yield table(
        ("Variable", "Default", "Meaning"),
        (
            (f"`VLMGAUGE_{name.upper()}`", default(name), declared[name].docstring.value)
            for name in settings.Settings.model_fields
        ),
    )


def metrics_page() -> Iterator[str]:
    yield (
        "[Metrics](../metrics.md) has the formulas and their symbols. **Drop** is what the default "
        "policy allows where items have labels; [without](../unlabelled.md), it has other rules. "
        "Prometheus gets the `overall` figure of some, and of others also those `sliced` by "
        "corruption and severity."
    )
    yield table(
        ("Metric", "Meaning", "Worse", "Drop", "Prometheus"),
        (
            (
                f"`{name}`",
                f"{metric.label}. {metric.meaning}",
                *(str(it or "") for it in (metric.worse, metric.default_drop, metric.exported)),
            )
            for name, metric in METRICS.items()
        ),
    )


def routes_page() -> Iterator[str]:
    for contract in (evaluator_pb2, model_pb2, corruption_pb2):
        (service,) = contract.DESCRIPTOR.services_by_name.values()
        described = describe_service(service)
        yield from (f"## {service.name}", described["info"]["description"])
        yield table(
            ("RPC", "Route", "Meaning"),
            (
                (f"`{it['operationId']}`", f"`{verb.upper()} {path}`", it["description"])
                for path, verbs in described["paths"].items()
                for verb, it in verbs.items()
            ),
        )


def datasets_page() -> Iterator[str]:
    yield from docstrings(DATASET_RULES)
    loose = {field: names for field, names, _ in _columns._LOOSE_NAMES}
    yield table(
        ("Field", "Its columns, of which the first wins", "With none of those"),
        (
            (f"`{field}`", code(names), code(loose.get(field, ())))
            for field, names in _columns._NAMES.items()
        ),
    )


def main() -> None:
    pages = {
        "settings": ("Settings", settings_page()),
        "metrics": ("Every metric", metrics_page()),
        "routes": ("RPCs and routes", routes_page()),
        "datasets": ("How datasets are read", datasets_page()),
        "checkpoints": ("How checkpoints are run", docstrings(CHECKPOINT_RULES)),
        "methods": ("Methods", docstrings(METHODS)),
        "files": ("Files and messages", docstrings(FILES)),
    }
    for name, (title, blocks) in pages.items():
        file, text = FOLDER / f"{name}.md", "\n\n".join([f"# {title}", BANNER, *blocks]) + "\n"
        if "--check" not in sys.argv:
            file.write_text(text)
        elif not file.exists() or file.read_text() != text:
            sys.exit(f"{file.relative_to(ROOT)} is stale. Run `make reference`.")


if __name__ == "__main__":
    main()
