"""`vlmgauge runs`."""

from pathlib import Path

import click
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from vlmgauge.cli.flags import CommandClient, OutputPath, StoreClient, json_flag, server_flag
from vlmgauge.cli.gate import report_gate
from vlmgauge.cli.output import note, show
from vlmgauge.cli.progress import follow
from vlmgauge.cli.run import show_run
from vlmgauge.cli.tables import comparison_view, summary_view
from vlmgauge.cli.verdicts import VerdictRequest
from vlmgauge.comparison.wording import number, printable
from vlmgauge.core.runs import Run
from vlmgauge.core.summary import Estimate

_run_argument = click.argument("run_id", metavar="RUN")
_limit_flag = click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True)


@click.group(invoke_without_command=True)
@_limit_flag
@json_flag
@server_flag
@click.pass_context
def runs(context: click.Context, /, **flags: object) -> None:
    """List and manage stored runs. Alone, it lists them."""
    if context.invoked_subcommand is None:
        context.invoke(list_runs, **flags)
    else:
        # Flags given before the subcommand count as given after it.
        context.default_map = {context.invoked_subcommand: {k: v for k, v in flags.items() if v}}


@runs.command("list")
@_limit_flag
@json_flag
@server_flag
def list_runs(limit: int, json_path: Path | None, server: str | None) -> None:
    """List the newest runs."""
    with StoreClient(server) as client:
        listed = client.list_runs(limit)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("Run", "Created", "State", "Model", "Cells", "RAS"):
        table.add_column(heading, overflow="fold", no_wrap=heading in ("Run", "State"))
    for run in listed:
        cells = run.summary.cells
        row = (
            run.id,
            f"{run.created_at.astimezone():%Y-%m-%d %H:%M}",
            f"{run.state}\n{run.comparison.verdict}" if run.comparison else run.state,
            printable(_model_of(run)),
            f"{cells.done}/{cells.planned}",
            number(run.summary.metrics.get("ras", Estimate()).value),
        )
        table.add_row(*map(Text, row))
    data = [run.model_dump(mode="json") for run in listed]
    show(table if listed else Text("There are no runs."), data, json_path)


@runs.command("show")
@_run_argument
@json_flag
@server_flag
def show_one(run_id: str, json_path: Path | None, server: str | None) -> None:
    """Show a run's figures, and what is needed to repeat it."""
    with StoreClient(server) as client:
        run = client.get_run(run_id)
    facts = {"run": run.id, "state": run.state, "failure": run.failure and run.failure.message}
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for name, value in (facts | dict(run.provenance or {})).items():
        # The judges' agreement stands beside the figures.
        if value is not None and name != "judge_agreement":
            text = repr(value) if name in ("prompt", "answer_prefix") else str(value)
            table.add_row(name.replace("_", " "), Text(printable(text)))
    parts: list[RenderableType] = [table, Text(), summary_view(run.summary)]
    if run.comparison:
        parts += [Text(), comparison_view(run.comparison)]
    show(Group(*parts), run.model_dump(mode="json"), json_path)


@runs.command()
@_run_argument
@json_flag
@server_flag
def watch(run_id: str, json_path: Path | None, server: str | None) -> int:
    """Follow a run to its end, and exit as the command that started it would."""
    with StoreClient(server) as client:
        return _report(follow(client, run_id, server), json_path)


@runs.command()
@_run_argument
@json_flag
@server_flag
def resume(run_id: str, json_path: Path | None, server: str | None) -> int:
    """Continue a run that ended short of its grid, and try its failed cells again."""
    with CommandClient(server) as client:
        return _report(follow(client, client.resume_run(run_id).id, server), json_path)


@runs.command()
@_run_argument
@server_flag
def cancel(run_id: str, server: str | None) -> None:
    """Stop a run, and keep its cells."""
    with StoreClient(server) as client:
        run = client.cancel_run(run_id)
    note(f"Run {run.id}: {run.state}.")


@runs.command()
@_run_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=OutputPath(),
    help="JSON Lines, or a name that ends in .csv or .parquet.",
)
@server_flag
def export(run_id: str, output: Path, server: str | None) -> None:
    """Write a run's cells and provenance to a file."""
    with StoreClient(server) as client:
        client.export_run(run_id, output)


@runs.command("import")
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@server_flag
def import_run(path: Path, server: str | None) -> None:
    """Store a predictions file as a run, and print its id."""
    with StoreClient(server) as client:
        click.echo(client.import_run(path).id)


@runs.command()
@click.argument("run_ids", metavar="RUN...", nargs=-1, required=True)
@server_flag
def delete(run_ids: tuple[str, ...], server: str | None) -> None:
    """Delete runs and their cells. The cache keeps its own copies."""
    with StoreClient(server) as client:
        for run_id in run_ids:
            client.delete_run(run_id)
            note(f"Deleted {run_id}.")


def _model_of(run: Run) -> str:
    source = run.spec or run.provenance
    return source.model if source else "(imported)"


def _report(ended: Run, json_path: Path | None) -> int:
    if ended.spec and ended.spec.gate:
        return report_gate(ended, VerdictRequest(), json_path)
    show_run(ended, json_path)
    ended.raise_for_state()
    return 0
