"""Asks an evaluator to prune its store."""

from typing import TypedDict

from vlmgauge.core.errors import InputError
from vlmgauge.core.housekeeping import PruneReport, PruneRules
from vlmgauge.core.records import validate
from vlmgauge.sdk.transport import Transport
from vlmgauge.v1 import housekeeping_pb2 as api
from vlmgauge.wire.messages import from_message, to_message


class PruneOptions(TypedDict, total=False):
    older_than_days: float | None
    """Remove runs that ended at least this long ago."""
    keep_runs: int | None
    """Remove runs beyond the newest so many. With an age too, a run must meet both."""
    include_unfinished: bool
    """Let those two remove failed, cancelled and incomplete runs, which could be resumed."""
    unused_days: float | None
    """Remove cached results and checkpoints that have not been used for this long."""
    dry_run: bool
    """Give the figures, and remove nothing."""


def prune(transport: Transport, options: PruneOptions) -> PruneReport:
    # A misspelt `dry_run` or `keep_runs` would otherwise remove more than was meant.
    if unknown := sorted(options.keys() - PruneRules.model_fields.keys()):
        raise InputError(f"prune takes {', '.join(PruneRules.model_fields)}, not {unknown[0]}.")
    request = to_message(validate(options, PruneRules), api.PruneStoreRequest)
    return from_message(transport.call("PruneStore", request, api.PruneReport), PruneReport)
