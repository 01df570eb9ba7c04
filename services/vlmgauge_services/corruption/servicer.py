"""The corruption service: checks a request, cuts it into jobs and streams their results.

It has a thread for each core, and an estimated 2 GB of scratch memory across all calls. An image
that needs more runs alone. Each call holds up to 128 MB of variants that its caller has yet to
read. The severities of one corruption share work if they come in one call, and give the same bytes.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from itertools import islice

from vlmgauge.core.conditions import (
    CORRUPTION_REGISTRY,
    check_corruption,
    check_severity,
    stages_of,
)
from vlmgauge.core.edits import Box, Mask
from vlmgauge.core.errors import ImageError, InputError, StateError
from vlmgauge.core.settings import load_settings
from vlmgauge.v1 import corruption_pb2 as pb
from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceServicer
from vlmgauge.wire.messages import from_message, pixels_from_message, pixels_to_message
from vlmgauge_services.corruption._engines import (
    DEFAULT_ENGINE,
    MIN_SIDE,
    CleanImage,
    Engine,
    load_engine,
    working_pixels,
)
from vlmgauge_services.corruption._workers import Workers, available_cores

_WORKING_BYTES = 2_000_000_000
"""Scratch memory of all running jobs together."""

_UNREAD_BYTES = 128_000_000
"""How far one call computes ahead of its reader. A stalled reader holds this, and no worker."""

_EDIT_BYTES_PER_PIXEL = 16


class CorruptionServicer(CorruptionServiceServicer):
    """Raises `vlmgauge.core.errors` exceptions, for whatever hosts it to turn into statuses."""

    def __init__(self) -> None:
        self._limits = load_settings()
        self._workers = Workers(available_cores(), _WORKING_BYTES)
        self._engines: dict[str, Engine] = {}

    async def GetEngine(self, request: pb.GetEngineRequest, context: object) -> pb.Engine:
        engine = await self._engine(request.name)
        identities = {name: CORRUPTION_REGISTRY.identity(name) for name in CORRUPTION_REGISTRY}
        return pb.Engine(
            name=engine.name,
            version=engine.version,
            corruptions=CORRUPTION_REGISTRY.names,
            libraries=engine.libraries,
            plugins={name: identity for name, identity in identities.items() if identity},
        )

    async def Corrupt(
        self, request: pb.CorruptRequest, context: object
    ) -> AsyncIterator[pb.CorruptResponse]:
        wanted = _severities_by_corruption(request)
        pixels = self._check_size(request.image.height, request.image.width)
        engine = await self._engine(request.engine)
        if request.engine_version and request.engine_version != engine.version:
            raise StateError(
                f"The request needs version {request.engine_version} of the {engine.name} engine, "
                f"and this service has version {engine.version}, which gives other pixels. "
                "Start a new run, or use a service with that version."
            )
        clean = await self._workers.start(
            lambda: CleanImage(
                pixels_from_message(request.image), request.seed, request.seed_digest
            )
        )

        variants_ahead = max(_UNREAD_BYTES // (3 * pixels), 1)
        per_job = min(max(map(len, wanted.values())), variants_ahead) if engine.shares_work else 1
        jobs_ahead = min(variants_ahead // per_job, self._workers.count + 1)
        jobs = (
            self._workers.start(
                partial(_render, clean, engine, name, severities),
                # A stack's first stage keeps its scratch memory while each later one runs.
                pixels * engine.working_bytes_per_pixel * (2 if len(stages_of(name)) > 1 else 1),
            )
            for name, severities in _batches(wanted, per_job)
        )
        started = list(islice(jobs, jobs_ahead))
        try:
            while started:
                done, _ = await asyncio.wait(started, return_when=asyncio.FIRST_COMPLETED)
                started.remove(job := done.pop())
                for response in job.result():
                    yield response
                started.extend(islice(jobs, 1))
        finally:
            for job in started:
                job.cancel()

    async def EditRegion(
        self, request: pb.EditRegionRequest, context: object
    ) -> pb.EditRegionResponse:
        pixels = self._check_size(request.image.height, request.image.width)
        return await self._workers.start(
            partial(_edit_region, request), pixels * _EDIT_BYTES_PER_PIXEL
        )

    async def close(self) -> None:
        await self._workers.close()

    async def _engine(self, name: str) -> Engine:
        name = name or DEFAULT_ENGINE
        if name not in self._engines:
            # The first use imports OpenCV and numba, which would stall the event loop.
            self._engines[name] = await self._workers.start(partial(load_engine, name))
        return self._engines[name]

    def _check_size(self, height: int, width: int) -> int:
        pixels = working_pixels(height, width)
        limit = self._limits.max_image_pixels
        # A limit below the smallest canvas must still admit the images that are within it.
        if height * width > limit or pixels > max(limit, MIN_SIDE**2):
            padded = f", with each side counted as at least {MIN_SIDE}," * (pixels > height * width)
            raise ImageError(
                f"An image of {width}×{height} pixels{padded} is past the limit of {limit:,}. "
                "Use a smaller image, or raise VLMGAUGE_MAX_IMAGE_PIXELS."
            )
        return pixels


def _severities_by_corruption(request: pb.CorruptRequest) -> dict[str, list[int]]:
    wanted: dict[str, list[int]] = {}
    for condition in request.conditions:
        for stage in stages_of(condition.corruption):
            _check_identity(stage, request.plugins)
        check_corruption(condition.corruption)
        check_severity(condition.severity)
        severities = wanted.setdefault(condition.corruption, [])
        if condition.severity in severities:
            raise InputError(
                f"The request lists {condition.corruption}:{condition.severity} twice."
            )
        severities.append(condition.severity)
    if not wanted:
        raise InputError("The request lists no conditions. Name a corruption and a severity.")
    return wanted


def _check_identity(name: str, expected: Mapping[str, str]) -> None:
    """Replicas whose plug-ins differ must not mix their pixels in one run."""
    if name in expected and expected[name] != (loaded := CORRUPTION_REGISTRY.identity(name)):
        has = f"version {loaded}, which may give other pixels" if loaded else "no such plug-in"
        raise StateError(
            f"The request needs version {expected[name]} of the corruption {name!r}, and this "
            f"service has {has}. Start a new run, or give every replica the same plug-in."
        )


def _batches(wanted: dict[str, list[int]], size: int) -> Iterator[tuple[str, list[int]]]:
    for name, severities in wanted.items():
        for start in range(0, len(severities), size):
            yield name, severities[start : start + size]


def _render(
    clean: CleanImage, engine: Engine, name: str, severities: list[int]
) -> list[pb.CorruptResponse]:
    return [
        pb.CorruptResponse(
            condition=pb.Condition(corruption=name, severity=severity),
            image=pixels_to_message(variant),
        )
        for severity, variant in clean.variants(engine, name, severities)
    ]


def _edit_region(request: pb.EditRegionRequest) -> pb.EditRegionResponse:
    from vlmgauge_services.corruption import _regions

    if request.version and request.version != _regions.VERSION:
        raise StateError(
            f"The request needs version {request.version} of the region edits, and this service "
            f"has version {_regions.VERSION}, which may give other pixels. Start a new run."
        )
    if not request.HasField("image"):
        return pb.EditRegionResponse(version=_regions.VERSION)
    edited = _regions.edit_region(
        pixels_from_message(request.image),
        [from_message(box, Box) for box in request.region],
        request.operation,
        from_message(request.mask, Mask) if request.HasField("mask") else None,
    )
    return pb.EditRegionResponse(image=pixels_to_message(edited), version=_regions.VERSION)
