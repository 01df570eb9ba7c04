"""Delivers what monitors have found to the operator's webhook."""

import asyncio
import logging

import httpx
from pydantic import SecretStr

from vlmgauge_services.evaluator.store.findings import Finding, FindingStore

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_RETRY_SECONDS = 60


async def deliver_findings(findings: FindingStore, url: SecretStr | None) -> None:
    """Try each that is due. With no webhook they are only logged."""
    while finding := await asyncio.to_thread(findings.claim, _RETRY_SECONDS):
        refusal = await _post(url, finding) if url else ""
        logger.warning("%s%s", finding.text, refusal and f" That was not delivered: {refusal}")
        await asyncio.to_thread(findings.note_delivery, finding, refusal)
        if refusal:
            return  # The rest wait for the next round, so as not to flood a webhook that is unwell.


async def _post(url: SecretStr, finding: Finding) -> str:
    """Gives the reason if it was not delivered. That never holds the URL, which is a secret."""
    try:
        async with (
            httpx.AsyncClient(timeout=_TIMEOUT_SECONDS) as client,
            client.stream("POST", url.get_secret_value(), json=finding.body) as response,
        ):
            return "" if response.is_success else f"the webhook answered {response.status_code}."
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"the webhook could not be reached ({type(error).__name__})."
