"""Writes a selected benchmark: its items as a native dataset with their images, and its card."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from vlmgauge.comparison.outputs import bullets, escaped, table
from vlmgauge.curation.files import ImageFolder, native_fields, write_lines
from vlmgauge.curation.selecting.records import Benchmark, Pick, Reweighting
from vlmgauge.datasets import Dataset


def write_items(path: Path, datasets: Sequence[Dataset], picks: Sequence[Pick]) -> None:
    # The folder's name goes into image cells, where spaces and backslashes have meanings.
    images = ImageFolder(path.parent / f"{re.sub(r'[^A-Za-z0-9._-]', '_', path.stem)}-images")
    items = [{item.id: item for item in dataset.items} for dataset in datasets]
    ids_clash = len(set().union(*items)) < sum(map(len, items))
    names = distinct_names([dataset.name for dataset in datasets])
    rows = []
    for pick in picks:
        item, name = items[pick.dataset][pick.item], names[pick.dataset]
        dataset = datasets[pick.dataset]
        row = {
            "id": f"{name}/{item.id}" if ids_clash else item.id,
            **images.image_field(dataset, item.images),
            **native_fields(item),
            "weight": pick.kappa,
            **images.variants_field(dataset, item),
        }
        rows.append(row)
    write_lines(path, rows)


def distinct_names(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return list(names)
    return [f"{number}-{name}" for number, name in enumerate(names, 1)]


HARDER_BY_DESIGN = (
    "These items were chosen because models change their answers to them under corruption. The set "
    "is harder than its sources by design, so its figures do not estimate the sources' figures. "
    "The selectors' own figures on it are biased most."
)


def headline(benchmark: Benchmark) -> str:
    picks, pool = benchmark.picks, sum(source.pool for source in benchmark.sources)
    return (
        f"{len(picks):,} of {pool:,} candidates were selected. Their mean κ is "
        f"{fmean(pick.kappa for pick in picks):.3f}, and the pool's is "
        f"{benchmark.pool_mean_kappa:.3f}."
    )


def to_card(benchmark: Benchmark, name: str) -> str:
    spec = benchmark.spec
    rule = f"the first {spec.size:,}" if spec.size else "those whose score was above the mean"
    sections = [
        f"# {escaped(name)}",
        f"{headline(benchmark)} An item's κ is its `weight`.",
        f"**{HARDER_BY_DESIGN}**",
        bullets(benchmark.warnings),
        "## Sources",
        _sources(benchmark),
        f"The pool holds up to {spec.pool:,} of the items that pass any filters and that every "
        f"selector answered, drawn evenly from the categories with seed {spec.seed}.",
        "## Selectors",
        _selectors(benchmark),
        "## Composition",
        _composition(benchmark),
        "## Weights",
        f"Items were taken one by one by α₁κ + α₂D, with α₁ = {spec.kappa_weight:g} and α₂ = "
        f"{spec.diversity_weight:g}, and {rule} were kept. Each row selects as many items under "
        "other weights.",
        table(
            ("α₁ : α₂", "Share of this set kept", "Mean κ", "Mean D when taken"),
            map(_reweighting, benchmark.reweightings),
        ),
        "## Embedders",
        table(
            ("Model", "Weights"),
            ((model, digest[:12]) for model, digest in benchmark.embedders.items()),
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _sources(benchmark: Benchmark) -> str:
    rows = (
        (one.name, one.digest[:12], f"{one.items:,}", f"{one.pool:,}", f"{one.selected:,}")
        for one in benchmark.sources
    )
    return table(("Dataset", "Digest", "Items", "In the pool", "Selected"), rows)


def _selectors(benchmark: Benchmark) -> str:
    rows = []
    for one in benchmark.selectors:
        levels: dict[str, list[str]] = {}
        for corruption, _, severity in (condition.rpartition(" ") for condition in one.conditions):
            levels.setdefault(corruption, []).append(severity)
        by_levels: dict[str, list[str]] = {}
        for corruption, severities in levels.items():
            by_levels.setdefault(", ".join(severities), []).append(corruption)
        grid = "; ".join(f"{', '.join(names)} at {at}" for at, names in by_levels.items())
        model, dataset = one.model or "not recorded", benchmark.sources[one.dataset].name
        rows.append((model, one.weights_digest[:12], dataset, one.source, grid))
    return table(("Model", "Weights", "Dataset", "From", "Clean, and"), rows)


def _composition(benchmark: Benchmark) -> str:
    counts = [(one.items, one.pool, one.selected) for one in benchmark.composition]
    totals = [sum(column) for column in zip(*counts, strict=True)]
    rows = (
        (
            one.category or "(none)",
            *(f"{n:,} ({n / total:.0%})" for n, total in zip(row, totals, strict=True)),
        )
        for one, row in zip(benchmark.composition, counts, strict=True)
    )
    return table(("Category", "Sources", "Pool", "Selected"), rows)


def _reweighting(one: Reweighting) -> tuple[str, ...]:
    ratio = f"{one.kappa_weight:g} : {one.diversity_weight:g}"
    return ratio, f"{one.overlap:.0%}", f"{one.mean_kappa:.3f}", f"{one.mean_diversity:.3f}"
