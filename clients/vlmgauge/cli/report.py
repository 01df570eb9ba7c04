"""`vlmgauge report`, and the `--report` flag of other commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from vlmgauge.cli.flags import CommandClient, OutputOption, OutputPath, result_flag, server_flag
from vlmgauge.cli.option_flags import seed_flag
from vlmgauge.cli.output import note
from vlmgauge.core.errors import NotFoundError
from vlmgauge.predictions import read_predictions
from vlmgauge.report.exhibits import Source
from vlmgauge.report.subject import Result, Subject
from vlmgauge.report.writing import save, stored_result, subject_of
from vlmgauge.sdk.client import Client

_FILE_SUFFIXES = (".jsonl", ".json", ".csv", ".parquet")

report_flag: Callable[[Any], Any] = result_flag(
    "--report", "report_path", help="Write a report, as one self-contained HTML file."
)


def labels_flag(name: str = "--labels", whose: str = "the") -> Callable[[Any], Any]:
    return click.option(
        name,
        metavar="FILE",
        type=click.Path(path_type=Path),
        help=f"People's labels for a random sample of {whose} rationales, to correct the judges.",
    )


class ReportClient(CommandClient):
    """A report needs no model, but its corrupted images are made again."""

    _embedded_services = ("evaluator", "corruption")


@click.command()
@click.argument("result")
@click.option(
    "-o",
    "--output",
    cls=OutputOption,
    required=True,
    type=OutputPath(),
    help="The HTML file to write.",
)
@labels_flag()
@seed_flag
@server_flag
def report(
    result: str, output: Path, labels: Path | None, seed: int | None, server: str | None
) -> None:
    """Write the report of a run, a gate, a named baseline or a predictions file.

    A file starts no server, and its report has no images.
    """
    with ReportClient(server) as client:
        loaded = load_result(client, result).with_labels(labels)
        publish(client, subject_of(loaded, seed=seed, runs=client), output)


def load_result(client: Client, reference: str) -> Result:
    """The client starts no server until it is asked for a run."""
    path = Path(reference)
    if path.is_file() or "/" in reference or path.suffix in _FILE_SUFFIXES:
        return Result(read_predictions(path), file=reference)
    try:
        return stored_result(client, reference)
    except NotFoundError:
        raise NotFoundError(f"There is no file, baseline or run named {reference!r}.") from None


def report_run(client: Client, run_id: str, path: Path | None) -> None:
    if path is not None:
        publish(client, subject_of(stored_result(client, run_id), runs=client), path)


def publish(client: Client, subject: Subject, path: Path) -> None:
    save(subject, path, Source(client._items, client._exhibits))
    note(f"Report: {path}")
