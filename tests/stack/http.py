"""A servicer's HTTP side behind the real guard, in the test's own process and without BentoML."""

import asyncio
from contextlib import asynccontextmanager

import uvicorn

from vlmgauge_services.hosting.gateway import Gateway
from vlmgauge_services.hosting.http_guard import HttpGuard
from vlmgauge_services.hosting.ports import listen


@asynccontextmanager
async def serve_http(rpcs, pages, registry, port=0):
    """Gives the URL and the guard."""
    gateway = Gateway(rpcs.service, pages)
    gateway.attach(rpcs, registry, 3000)
    listener = listen("127.0.0.1", port)
    guard = HttpGuard(gateway.app, gateway)
    server = uvicorn.Server(uvicorn.Config(guard, log_config=None, lifespan="off"))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", guard
    finally:
        server.should_exit = True
        await serving
