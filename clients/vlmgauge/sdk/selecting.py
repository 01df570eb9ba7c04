"""`Client.select`: the pool, the selectors' runs, the selection, and its files."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from vlmgauge.core.errors import InputError, NotFoundError, UnavailableError
from vlmgauge.core.records import validate
from vlmgauge.core.runs import Run
from vlmgauge.core.specs import Selection
from vlmgauge.curation.files import write_bytes
from vlmgauge.curation.selecting.benchmark import check_selectors
from vlmgauge.curation.selecting.pool import Source, check_sources, draw_pool
from vlmgauge.curation.selecting.records import Benchmark, CategoryCount, Selector, SelectSpec
from vlmgauge.curation.selecting.selectors import read_selectors, unrotated
from vlmgauge.curation.selecting.writing import to_card, write_items
from vlmgauge.datasets import (
    Dataset,
    ReadOptions,
    StoredDataset,
    dataset_digest,
    load_dataset,
    select_items,
)
from vlmgauge.predictions import Predictions, read_predictions
from vlmgauge.sdk.options import build_spec, checkpoint_name
from vlmgauge.sdk.uploads import send_dataset
from vlmgauge.v1.selecting_pb2 import SelectItemsRequest, SelectItemsResponse
from vlmgauge.wire.messages import from_message, to_message

if TYPE_CHECKING:
    from vlmgauge.sdk.client import Client, PathLike
    from vlmgauge.sdk.run_dataset import DatasetSource


class SelectOptions(TypedDict, total=False):
    """The keywords of `Client.select`. Each is the flag of `vlmgauge select` with that name.

    `selectors` is `--selector`, and `predictions` is `--from`. `progress` is called with each piece
    of news, as text.
    """

    selectors: Sequence[str | os.PathLike[str]]
    predictions: Sequence[str | os.PathLike[str] | Predictions]
    size: int | None
    kappa_weight: float
    diversity_weight: float
    pool: int
    seed: int
    image_embedder: str
    text_embedder: str
    skip_incomplete: bool
    categories: Sequence[str]
    splits: Sequence[str]
    read_options: ReadOptions
    progress: Callable[[str], object]

    corruptions: str | Sequence[str]
    severities: Sequence[int]
    max_side: int | None
    backend: str
    dtype: str
    processor_options: Mapping[str, object]
    answer_prefix: str | None
    prompt: str
    engine: str
    no_cache: bool


def card_path(output: Path) -> Path:
    return output.with_suffix(".card.md")


def select(
    client: "Client", given: Sequence["DatasetSource"], output: Path, options: SelectOptions
) -> Benchmark:
    rest: dict[str, Any] = dict(options)
    if unknown := rest.keys() - SelectOptions.__annotations__.keys():
        raise InputError(f"There is no option {min(unknown)!r} for selecting.")
    models, finished = _listed(rest.pop("selectors", ())), _listed(rest.pop("predictions", ()))
    reading, progress = rest.pop("read_options", None), rest.pop("progress", lambda _: None)
    spec, filters = _take(rest, SelectSpec), _take(rest, Selection)
    embedders = {name: getattr(spec, name) for name in ("image_embedder", "text_embedder")}
    spec = spec.model_copy(update={name: checkpoint_name(it) for name, it in embedders.items()})
    run_options: Any = rest | {"seed": spec.seed, "resume": True}
    _check(models, finished, run_options, output, [*given, *finished])

    with ExitStack() as opened:
        datasets = [
            one if isinstance(one, Dataset) else opened.enter_context(load_dataset(one, reading))
            for one in given
        ]
        sources = [Source(dataset.name, dataset.items) for dataset in datasets]
        check_sources(sources)
        selectors = []
        for number, reference in enumerate(finished, 1):
            name, cells = _predictions(client, reference, number)
            selectors += read_selectors(name, cells, sources, skip_incomplete=spec.skip_incomplete)
        if not models:
            check_selectors(sources, selectors)
        pool = draw_pool(_filtered(sources, filters), selectors, spec)
        stored = []
        for number, dataset in enumerate(datasets):
            items = [unrotated(one.item) for one in pool if one.dataset == number]
            if not items:
                raise InputError(f"A pool of {spec.pool:,} has no room for {dataset.name}.")
            stored.append(send_dataset(client._transport, dataset, items))
        runs = [
            _run_selector(client, model, dataset, run_options, spec, progress).id
            for model in models
            for dataset in stored
        ]
        request = {"datasets": [one.id for one in stored], "runs": runs, "selectors": selectors}
        benchmark = _receive(client, request | {"spec": spec}, progress)
        benchmark = _with_whole_sources(benchmark, datasets, selectors)
        write_items(output, datasets, benchmark.picks)
    write_bytes(card_path(output), to_card(benchmark, output.stem).encode(errors="replace"))
    return benchmark


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Predictions) else list(given)


def _take(options: dict[str, Any], record_type: Any) -> Any:
    own = {name: options.pop(name) for name in record_type.model_fields if name in options}
    return validate(own, record_type)


def _check(
    models: Sequence["PathLike"],
    finished: Sequence[object],
    run_options: Any,
    output: Path,
    inputs: Sequence[object],
) -> None:
    """What can be refused before any dataset is read."""
    if not (models or finished):
        raise InputError("Name a model with --selector, or finished predictions with --from.")
    for model in models:
        if not build_spec(model, run_options).corrupts:
            raise InputError("The selectors need corruptions, or no answer could vary.")
    if len({checkpoint_name(model) for model in models}) < len(models):
        raise InputError("A selector is given twice.")
    if output.suffix.lower() != ".jsonl":
        raise InputError(f"{output} must end in .jsonl, since it is written as JSON Lines.")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InputError(f"{output} must be a file, in a folder that exists.")
    paths = (Path(one) for one in inputs if isinstance(one, str | os.PathLike))
    if output.exists() and any(os.path.exists(one) and output.samefile(one) for one in paths):  # noqa: PTH110
        raise InputError(f"{output} is one of the inputs. Name another file.")


def _predictions(
    client: "Client", reference: "PathLike | Predictions", number: int
) -> tuple[str, Predictions]:
    if isinstance(reference, Predictions):
        return f"predictions {number}", reference
    name = os.fsencode(reference).decode(errors="replace")
    if os.path.exists(reference):  # noqa: PTH110
        return name, read_predictions(Path(reference))
    try:
        return name, client.predictions(name)
    except NotFoundError:
        raise NotFoundError(f"There is no file, run or baseline {name!r}.") from None


def _filtered(sources: Sequence[Source], filters: Selection) -> list[Source]:
    # A name need only be in one of the datasets, so they are filtered together.
    every = [item for source in sources for item in source.items]
    kept = set(map(id, select_items(every, filters, seed=0)))
    filtered = [Source(name, [one for one in items if id(one) in kept]) for name, items in sources]
    if empty := [source.name for source in filtered if not source.items]:
        raise InputError(f"No item of {empty[0]} passes the filters.")
    return filtered


def _run_selector(
    client: "Client",
    model: "PathLike",
    dataset: StoredDataset,
    options: Any,
    spec: SelectSpec,
    progress: Callable[[str], object],
) -> Run:
    progress(f"Running {model} on the pool's {dataset.item_count:,} items of {dataset.name}")
    for run in client.watch(client.create_run(model, dataset, **options).id):
        cells = run.summary.cells
        counts = f"{cells.done:,}/{cells.planned:,} cells, {cells.cached:,} from the cache"
        step = run.activity or run.state.replace("_", " ").capitalize()
        progress(f"Run {run.id}: {step} ({counts})")
    if not (spec.skip_incomplete and run.state == "incomplete"):
        run.raise_for_state()
    return run


def _receive(
    client: "Client", fields: Mapping[str, object], progress: Callable[[str], object]
) -> Benchmark:
    request = to_message(fields, SelectItemsRequest)
    with closing(client._transport.receive("SelectItems", request, SelectItemsResponse)) as events:
        for event in events:
            if event.HasField("benchmark"):
                return from_message(event.benchmark, Benchmark)
            progress(event.activity)
    raise UnavailableError("The selection's stream was cut before its end.")


def _with_whole_sources(
    benchmark: Benchmark, datasets: Sequence[Dataset], finished: Sequence[Selector]
) -> Benchmark:
    """The server has seen the pool alone."""
    sources = [
        counts.model_copy(update={"items": len(one.items), "digest": dataset_digest(one.items)})
        for counts, one in zip(benchmark.sources, datasets, strict=True)
    ]
    pooled = {counts.category: (counts.pool, counts.selected) for counts in benchmark.composition}
    every = Counter(item.category or "" for dataset in datasets for item in dataset.items)
    composition = [
        CategoryCount(category=name, items=count, pool=pool, selected=selected)
        for name, count in sorted(every.items())
        for pool, selected in [pooled.get(name, (0, 0))]
    ]
    warnings = list(benchmark.warnings)
    for number, dataset in enumerate(datasets):
        answered = [set(one.kappa) for one in finished if one.dataset == number]
        if answered and (lacking := len(dataset.items) - len(set.intersection(*answered))):
            warnings.append(
                f"Items of {dataset.name} that some finished run lacks, and so could not be "
                f"candidates: {lacking:,}."
            )
        left_out = dataset.report.left_out.items()
        warnings += [f"Rows left out of {dataset.name}: {n:,} ({why})." for why, n in left_out]
        if any(item.rotations for item in dataset.items):
            warnings.append(
                f"Only the first order of each item of {dataset.name} is used and written. "
                "--rotate-options asks the others."
            )
    changes = {"sources": sources, "composition": composition, "warnings": warnings}
    return validate(dict(benchmark) | changes, Benchmark)
