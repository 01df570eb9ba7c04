"""One image under one condition. Its pixels are made only if a step is not in the cache."""

import asyncio

from vlmgauge.core.conditions import CLEAN, Condition
from vlmgauge.core.items import ImageRef
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.sweep.images import load_pixels
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun


class Showing:
    def __init__(
        self,
        context: Context,
        setup: ResolvedRun,
        image: ImageRef,
        condition: Condition,
        original: "Showing | None" = None,
    ) -> None:
        self._context = context
        self._setup = setup
        self._original = original
        self._clean: Pixels | None = None
        self._shown: RawImage | None = None
        self.image = image
        self.condition = condition

    def of_edit(self, edited: ImageRef) -> "Showing":
        """An edit of this image, under the very same noise, fog or blur."""
        return Showing(self._context, self._setup, edited, self.condition, original=self)

    @property
    def clean_identity(self) -> object:
        """All that decides the clean pixels."""
        return [self._setup.decoding_digest, self.image.sha256]

    @property
    def identity(self) -> object:
        """All that decides the pixels that are shown, and the checkpoint that sees them."""
        seeded_by = self if self.condition == CLEAN else self._original or self
        return [
            self._setup.condition_digest(self.condition),
            self.condition,
            self.image.sha256,
            seeded_by.image.sha256,
        ]

    async def clean(self) -> Pixels:
        if self._clean is None:
            self._clean = await self.load(self.image)
        return self._clean

    async def load(self, image: ImageRef) -> Pixels:
        """Any stored image, at the run's size."""
        max_side = self._setup.spec.max_side
        (pixels,) = await asyncio.to_thread(load_pixels, self._context, [image], max_side)
        return pixels

    async def shown(self) -> RawImage:
        if self._shown is None:
            clean = pixels_to_message(await self.clean())
            self._shown = clean if self.condition == CLEAN else await self._corrupted(clean)
        return self._shown

    async def _corrupted(self, clean: RawImage) -> RawImage:
        setup, seed_digest = self._setup, ""
        if self._original:
            seed_digest = await asyncio.to_thread(pixel_digest, await self._original.clean())
        variants = await self._context.corruption.corrupt(
            clean, [self.condition], setup.spec.seed, setup.engine, seed_digest
        )
        return variants[self.condition]
