"""`vlmgauge.evaluate`: a run in the caller's own process, and its result."""

import html
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from vlmgauge.comparison.wording import interval, number
from vlmgauge.core.errors import InputError, RunError
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.plugins import load_plugins
from vlmgauge.core.registry import REGISTRIES
from vlmgauge.core.runs import Run
from vlmgauge.core.settings import load_settings
from vlmgauge.core.summary import Estimate, Summary
from vlmgauge.curation.training.failures import Failures
from vlmgauge.judging.sheet import Sheet
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.registry import added_metrics, metric_named
from vlmgauge.predictions import Predictions
from vlmgauge.sdk.client import Client, PathLike
from vlmgauge.sdk.connection import check_names
from vlmgauge.sdk.keywords import EvaluateOptions
from vlmgauge.sdk.options import RunOptions, open_spec
from vlmgauge.sdk.run_dataset import DatasetSource
from vlmgauge.tasks.shown import task_shown

if TYPE_CHECKING:
    from vlmgauge.core.models import Model


class _TemporaryHome:
    """Holds a live model's run and images for as long as its result may be asked for a report."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="vlmgauge-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())

    @staticmethod
    def _remove(path: Path, owner: int) -> None:
        # A DataLoader's forked worker inherits this object, and must not remove the folder.
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Predictions):
    """What `evaluate` gives. It goes wherever predictions do, as into `vlmgauge.compare`."""

    run: Run
    _home: _TemporaryHome | None = field(default=None, compare=False)

    @property
    def metrics(self) -> dict[str, Estimate]:
        """The figures by name, each with its 95% interval: `result.metrics["ras"].value`."""
        return self.run.summary.metrics

    @property
    def summary(self) -> Summary:
        """The figures, with their breakdowns and any warnings."""
        return self.run.summary

    def write_report(self, path: PathLike, *, labels: PathLike | None = None) -> None:
        """Write one self-contained HTML file, with the images that the model saw.

        Examples:
            >>> result.write_report("report.html")
        """
        with _in_process(self._home) as transport, Client(transport) as client:
            client.write_report(self.run.id, path, labels=labels)

    def sample_rationales(
        self, path: PathLike, n: int, *, seed: int = 0, corrupted: bool = False
    ) -> Sheet:
        """As `vlmgauge.sample_rationales`, with the images.

        Examples:
            >>> result.sample_rationales("sheet.xlsx", 150)
        """
        with _in_process(self._home) as transport, Client(transport) as client:
            return client.sample_rationales(self.run.id, path, n, seed=seed, corrupted=corrupted)

    def export_failures(self, folder: PathLike, *, wrong: bool = False) -> Failures:
        """As `Client.export_failures`.

        Examples:
            >>> result.export_failures("failures")
        """
        with _in_process(self._home) as transport, Client(transport) as client:
            return client.export_failures(self.run.id, folder, wrong=wrong)

    def __repr__(self) -> str:
        shown = task_shown(self.summary.task, self.metrics).headline
        figures = (f"{name}={number(it.value)}" for name, it in self._figures() if name in shown)
        return f"Evaluation({', '.join([f'{len(self.cells):,} cells', *figures])})"

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = [row("th", "Metric", "Name", "Value", "95% interval", "Scored")] + [
            row("td", metric_named(name).label, name, number(it.value), interval(it), f"{it.n:,}")
            for name, it in self._figures()
        ]
        caption = html.escape(self.provenance.model if self.provenance else "")
        said = (*self.summary.judge_notes, *(f"Warning: {text}" for text in self.summary.warnings))
        notes = "".join(f"<p>{html.escape(text)}</p>" for text in said)
        return f"<table><caption>{caption}</caption>{''.join(rows)}</table>{notes}"

    def _figures(self) -> list[tuple[str, Estimate]]:
        own = task_shown(self.summary.task, self.metrics).figures
        names = dict.fromkeys([*own, "option_mass", *added_metrics(self.metrics)])
        figures = ((name, self.metrics.get(name, Estimate())) for name in names)
        return [(name, figure) for name, figure in figures if figure.value is not None]


def evaluate(
    model: "PathLike | Model | Any",
    dataset: DatasetSource,
    *,
    processor: Any = None,
    plugins: Sequence[PathLike] = (),
    progress: bool = True,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """Score a model in this process, with no server, child process or port.

    A live model may be in the middle of training: it, and the random state, are left as they were.
    Nothing is cached for it. A checkpoint's name shares the store and the cache of the CLI.

    Args:
        model: A checkpoint's name, a transformers or PEFT model, or a `vlmgauge.Model`.
        dataset: A file, folder, zip or hub name, a `Dataset`, or some `Example`s.
        processor: The processor of a transformers or PEFT model. With a checkpoint's name, the
            name of the checkpoint to take the processor from.
        plugins: Files or modules to load. What this process has registered needs no loading.
        progress: Whether to show a progress bar.
        options: The keywords of `Client.create_run`, such as `corruptions` and `limit`.

    Raises:
        VlmgaugeError: If the run fails, or any of its cells does.

    Examples:
        >>> result = vlmgauge.evaluate(model, "val.jsonl", processor=processor, corruptions="fog")
        >>> result.metrics["ras"].value
        >>> vlmgauge.compare(before, result).assert_passed()
    """
    require_server_extra("`vlmgauge.evaluate`")
    load_plugins(*load_settings().plugins, *plugins)
    name = model if isinstance(model, str | os.PathLike) else None
    is_name = isinstance(processor, str | os.PathLike)
    if model is None or (processor is not None and is_name != (name is not None)):
        raise InputError(
            "Give a checkpoint's name with no processor or with a processor's name, or give a "
            "model with its own processor."
        )
    keywords = cast("RunOptions", options)
    if is_name:
        keywords["processor"] = processor
    check_names(open_spec("live" if name is None else name, keywords))
    # A notebook's function can read what other cells have set, which no digest of it would show.
    if any(registry.has_typed_code for registry in REGISTRIES if registry is not METRICS):
        keywords["no_cache"] = True
    home = _TemporaryHome() if name is None else None
    live = (model, processor) if name is None else ()
    with _in_process(home, *live) as transport, Client(transport) as client:
        started = client.create_run(name or transport.live_name, dataset, **keywords)
        run = _follow(client, started, shown=progress)
        if run.state == "incomplete":
            causes = (text for text in run.summary.warnings if "incomplete" in text)
            raise RunError(next(causes, "The run is incomplete."))
        run.raise_for_state()
        return Evaluation(**vars(client.predictions(run.id)), run=run, _home=home)


@contextmanager
def _in_process(home: _TemporaryHome | None, *live: object) -> Iterator[Any]:
    # By name, since the base install has none of the libraries that the services import.
    services = import_module("vlmgauge_services.in_process")
    with services.open_services(home and home.path, *live) as transport:
        yield transport


def _follow(client: Client, run: Run, *, shown: bool) -> Run:
    from tqdm.auto import tqdm

    with tqdm(total=run.summary.cells.planned, unit="cell", disable=not shown, leave=False) as bar:
        for run in client.watch(run.id):  # noqa: B020
            bar.set_description(run.activity, refresh=False)
            bar.update(run.summary.cells.done - bar.n)
    return run
