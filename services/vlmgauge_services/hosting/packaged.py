"""The service of a Bento: one of the three, or the evaluator with its peers as child processes.

`bentoml.depends` would leave the peers without HTTP ports, and so without metrics or probes.
"""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from vlmgauge.core.errors import SetupError, VlmgaugeError
from vlmgauge.core.settings import load_settings
from vlmgauge_services.hosting import SERVICE_NAMES, service_modules
from vlmgauge_services.hosting.bento import HostedService
from vlmgauge_services.hosting.drain import Drain
from vlmgauge_services.hosting.supervisor import Supervisor
from vlmgauge_services.hosting.wiring import PEERS

logger = logging.getLogger(__name__)

_SERVICE_VARIABLE = "VLMGAUGE_BENTO_SERVICE"


class BentoArguments(BaseModel):
    """What `bentoml build` takes as `--arg NAME=VALUE`."""

    model_config = ConfigDict(extra="forbid")

    service: Literal["all", "model", "corruption", "evaluator"] = "all"
    gpus: NonNegativeInt = 1
    extras: str = "server,postgres"


def packaged_service(arguments: BentoArguments, image: Any) -> Any:
    # BentoML replaces the arguments given to `serve` with those that the Bento was built with.
    chosen = os.environ.get(_SERVICE_VARIABLE) or arguments.service
    if chosen not in ("all", *SERVICE_NAMES):
        raise SetupError(f"{_SERVICE_VARIABLE} is all, or one of {', '.join(SERVICE_NAMES)}.")
    front = "evaluator" if chosen == "all" else chosen
    options: dict[str, Any] = {"name": "vlmgauge", "image": image}
    if arguments.gpus and chosen in ("all", "model"):
        options["resources"] = {"gpu": arguments.gpus}
    hosted: HostedService = import_module(service_modules([front])[front]).hosted
    if chosen == "all":
        hosted = replace(hosted, surroundings=_with_peers)
    return replace(hosted, bento_options=options).service


@asynccontextmanager
async def _with_peers(drain: Drain) -> AsyncIterator[None]:
    settings = load_settings()
    here = [name for name in PEERS if not getattr(settings, f"{name}_address")]
    async with Supervisor(service_modules(here), {}, for_evaluator=True) as supervisor:
        os.environ.update(supervisor.evaluator_settings())

        async def keep_alive() -> None:
            try:
                await supervisor.keep_alive()
            except VlmgaugeError as error:
                logger.error("%s", error)
                os.kill(os.getpid(), signal.SIGTERM)

        keeper = asyncio.create_task(keep_alive())
        stopped = asyncio.create_task(drain.begun.wait())
        # BentoML signals the children too, and they must not be restarted then.
        stopped.add_done_callback(lambda _: keeper.cancel())
        try:
            yield
        finally:
            stopped.cancel()
            await asyncio.gather(stopped, keeper, return_exceptions=True)
