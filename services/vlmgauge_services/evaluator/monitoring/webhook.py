"""Tells the operator's webhook of a regression."""

import html

import httpx
from pydantic import SecretStr

from vlmgauge.core.monitors import Monitor, line_of
from vlmgauge.core.runs import Run

_TIMEOUT_SECONDS = 10


async def announce_regression(url: SecretStr, monitor: Monitor, run: Run) -> str | None:
    """Gives the reason if it was not delivered. That never holds the URL, which is a secret."""
    assert run.comparison is not None
    assert run.provenance is not None
    broken = [outcome for outcome in run.comparison.rules if outcome.verdict == "fail"]
    subjects = ", ".join(outcome.rule.subject for outcome in broken)
    text = f"vlmgauge: the monitor {monitor.name} found a regression in {subjects} ({run.id})."
    body = {
        "event": "regression",
        # Chat tools show this field, and read angle brackets in it as mentions and links.
        "text": html.escape(text, quote=False),
        "monitor": monitor.name,
        "line": line_of(run),
        "dataset": run.provenance.dataset_name,
        "run": run.id,
        "baseline_run": run.baseline_run,
        "rules": [outcome.model_dump(mode="json") for outcome in broken],
        "judge_notes": run.comparison.judge_notes,
    }
    try:
        async with (
            httpx.AsyncClient(timeout=_TIMEOUT_SECONDS) as client,
            client.stream("POST", url.get_secret_value(), json=body) as response,
        ):
            return None if response.is_success else f"the webhook answered {response.status_code}."
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"the webhook could not be reached ({type(error).__name__})."
