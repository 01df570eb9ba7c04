"""Shows long work as it goes: a live line on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Iterable
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from vlmgauge.cli.output import note
from vlmgauge.comparison.wording import interval, number, printable
from vlmgauge.core.runs import Run
from vlmgauge.sdk.client import Client

_PLAIN_LINE_SECONDS = 10.0
_RUNNING_FIGURES = {
    "ras": "RAS",
    "clean_accuracy": "clean",
    "corrupted_accuracy": "corrupted",
    "answer_flip_rate": "flips",
    "consistency": "consistent",
    "groundedness": "grounded",
    "sensitivity": "sensitivity",
}


def follow(client: Client, run_id: str, server: str | None) -> Run:
    """Show a run until it ends, and return it as it ended."""
    console = Console(stderr=True)
    try:
        updates = client.watch(run_id)
        ended = _show_live(updates, console) if console.is_interactive else _show_lines(updates)
    except KeyboardInterrupt:
        note(
            f"\nRun {run_id} goes on at the server. To stop it: "
            f"vlmgauge runs cancel {run_id} --server {server}"
            if server
            else f"\nInterrupted. Run {run_id} keeps its cells: repeat the command to go on."
        )
        raise
    if ended.spec and ended.spec.dtype == "auto" and (used := ended.provenance) and used.dtype:
        note(f"--dtype auto chose {used.dtype} for the {used.device} device.")
    return ended


def _show_live(updates: Iterable[Run], console: Console) -> Run:
    with Live(console=console, transient=True, refresh_per_second=4) as live:
        for run in updates:
            cells = run.summary.cells
            bar = ProgressBar(total=cells.planned or None, completed=cells.done, width=60)
            live.update(Group(Text(_status(run)), bar, Text(), Text(_figures(run))))
    return run


def _show_lines(updates: Iterable[Run]) -> Run:
    last_step, last_line, last_time = None, "", 0.0
    for run in updates:
        figures = _figures(run)
        line = "  ".join(filter(None, (_status(run), figures)))
        # A count in brackets is progress within a step, and not a new step. A first figure is one.
        step = (run.activity.partition(" (")[0], bool(figures), "RAS" in figures)
        due = line != last_line and time.monotonic() - last_time >= _PLAIN_LINE_SECONDS
        if (run.activity or run.ended) and (step != last_step or due):
            note(line)
            last_step, last_line, last_time = step, line, time.monotonic()
    return run


def _status(run: Run) -> str:
    cells = run.summary.cells
    words = [printable(run.activity) or run.state.replace("_", " ").capitalize()]
    if cells.done:
        words.append(f"{cells.done:,}/{cells.planned:,} cells")
    if cells.failed:
        words.append(f"{cells.failed:,} failed")
    if run.seconds_left is not None:
        words.append(f"ETA {timedelta(seconds=round(run.seconds_left))}")
    return "  ".join(words)


def _figures(run: Run) -> str:
    words = []
    for name, label in _RUNNING_FIGURES.items():
        figure = run.summary.metrics.get(name)
        if figure is not None and figure.value is not None:
            spread = f" ({interval(figure)})" if name == "ras" and figure.low is not None else ""
            words.append(f"{label} {number(figure.value)}{spread}")
    return "  ".join(words)


_LINE_SECONDS = 10.0


class ActivityLines:
    """Call it with each piece of news. A count in brackets is progress within a step."""

    def __init__(self) -> None:
        self._shown = ""
        self._shown_at = 0.0

    def __call__(self, news: str) -> None:
        due = news != self._shown and time.monotonic() - self._shown_at >= _LINE_SECONDS
        if due or news.partition(" (")[0] != self._shown.partition(" (")[0]:
            note(printable(news))
            self._shown, self._shown_at = news, time.monotonic()
