"""`vlmgauge compare` and `vlmgauge leaderboard`."""

from collections.abc import Sequence
from pathlib import Path

import click

from vlmgauge import comparison
from vlmgauge.cli.flags import StoreClient, json_flag, seed_flag, server_flag
from vlmgauge.cli.output import show
from vlmgauge.cli.tables import leaderboard_view
from vlmgauge.cli.verdicts import VerdictRequest, verdict_flags
from vlmgauge.errors import NotFoundError, RunError
from vlmgauge.predictions import Predictions, read_predictions

_FILE_SUFFIXES = (".jsonl", ".json", ".csv", ".parquet")


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@verdict_flags
@seed_flag
@json_flag
@server_flag
def compare(
    baseline: str,
    candidate: str,
    verdict: VerdictRequest,
    seed: int | None,
    json_path: Path | None,
    server: str | None,
) -> int:
    """Compare two results cell by cell, and give a verdict.

    Each is a predictions file, a named baseline or a run.
    """
    before, after = _load((baseline, candidate), server)
    result = comparison.compare(
        before, after, verdict.policy, early_stop=verdict.early_stop, seed=seed_for(after, seed)
    )
    verdict.report(result, result.model_dump(mode="json"), json_path)
    return result.exit_code


@click.command()
@click.argument("results", nargs=-1, required=True)
@seed_flag
@json_flag
@server_flag
def leaderboard(
    results: tuple[str, ...], seed: int | None, json_path: Path | None, server: str | None
) -> int:
    """Rank several results, and mark the ranks that the data cannot separate.

    Each is a predictions file, a named baseline or a run.
    """
    if len(set(results)) != len(results):
        raise click.UsageError("A result is listed twice.")
    loaded = _load(results, server)
    names = [
        f"{one.provenance.model} ({name})" if name.startswith("run-") and one.provenance else name
        for name, one in zip(results, loaded, strict=True)
    ]
    board = comparison.leaderboard(
        dict(zip(names, loaded, strict=True)), seed=seed_for(loaded[0], seed)
    )
    show(leaderboard_view(board), board.model_dump(mode="json"), json_path)
    return RunError.exit_code if board.incomplete else 0


def seed_for(predictions: Predictions, given: int | None) -> int:
    """By default the run's own seed, so that its intervals come out the same again."""
    if given is not None:
        return given
    return predictions.provenance.seed if predictions.provenance else 0


def _load(references: Sequence[str], server: str | None) -> list[Predictions]:
    """The client starts no server until it is asked for a run."""

    def load(reference: str) -> Predictions:
        path = Path(reference)
        if path.is_file() or "/" in reference or path.suffix in _FILE_SUFFIXES:
            return read_predictions(path)
        try:
            return client.predictions(reference)
        except NotFoundError:
            raise NotFoundError(f"There is no file, baseline or run named {reference!r}.") from None

    with StoreClient(server) as client:
        return [load(reference) for reference in references]
