"""Stored images as the pixels that a run shows, and the room that they take in flight."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence

from vlmgauge.core.conditions import CLEAN, Condition
from vlmgauge.core.errors import ImageError
from vlmgauge.core.images import decode_image, limit_side
from vlmgauge.core.items import ImageRef
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.v1.model_pb2 import Prediction, Question, ScoreRequest
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.crashes import Suspect, blaming
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.sweep.steps import Batcher, Shared

# A larger image counts as several cells in flight, since the other services hold it too.
_PIXELS_PER_SLOT = 2_000_000
# Three bytes each, in a message of at most 2 GiB.
_MAX_PIXELS_PER_QUESTION = 700_000_000


def load_pixels(context: Context, images: Sequence[ImageRef], max_side: int | None) -> list[Pixels]:
    """Blocks, so call it off the event loop."""
    loaded, total = [], 0
    for image in images:
        pixels = decode_image(context.store.images.read(image), context.settings)
        loaded.append(limit_side(pixels, max_side))
        if (total := total + loaded[-1].size // 3) > _MAX_PIXELS_PER_QUESTION:
            raise ImageError("The item's images are too large together. Use --max-side.")
    return loaded


def slots_for(images: Sequence[ImageRef], max_side: int | None) -> int:
    """How many cells in flight one showing of these images counts as."""
    side = max_side or math.inf
    pixels = sum(min(image.width * image.height, side * side) for image in images)
    return max(1, math.ceil(pixels / _PIXELS_PER_SLOT))


class VisitImages:
    """An item's images, clean and under each condition. None is made until a step needs it."""

    def __init__(
        self,
        context: Context,
        resolved: ResolvedRun,
        refs: Sequence[ImageRef],
        original: "VisitImages | None" = None,
        suspect: Suspect | None = None,
    ) -> None:
        """`suspect` is blamed if the corruption service dies of these images."""
        self.refs = refs
        self._context = context
        self._resolved = resolved
        self._original = original
        self._suspect = suspect or Suspect()
        self._shown: dict[Condition, Shared[list[RawImage]]] = defaultdict(Shared)
        self._corruptions: Batcher[Condition, list[RawImage]] = Batcher()
        self._questions: dict[Condition, Batcher[Question, Prediction]] = defaultdict(Batcher)

    def of_edit(self, edited: ImageRef) -> "VisitImages":
        """An edit of this one image, which gets the very same noise, fog or blur."""
        return VisitImages(self._context, self._resolved, [edited], self, self._suspect)

    def seen_by(self, resolved: ResolvedRun) -> "VisitImages":
        """The same pixels, made once, for a run that differs only in its checkpoint."""
        other = VisitImages(self._context, resolved, self.refs, suspect=self._suspect)
        other._shown, other._corruptions = self._shown, self._corruptions
        return other

    @property
    def digests(self) -> list[str]:
        return [ref.sha256 for ref in self.refs]

    @property
    def clean_identity(self) -> object:
        """All that decides the clean pixels."""
        return [self._resolved.decoding_digest, *self.digests]

    def identity(self, condition: Condition) -> object:
        """All that decides the pixels that are shown, and the checkpoint that sees them."""
        seeded_by = self if condition == CLEAN else self._original or self
        shown = [*self.digests, *seeded_by.digests]
        return [self._resolved.condition_digest(condition), condition, *shown]

    async def clean(self) -> Pixels:
        """The one image of an item whose faithfulness is checked."""
        return pixels_from_message((await self.shown(CLEAN))[0])

    async def load(self, image: ImageRef) -> Pixels:
        """Any stored image, at the run's size."""
        max_side = self._resolved.spec.max_side
        (pixels,) = await asyncio.to_thread(load_pixels, self._context, [image], max_side)
        return pixels

    async def shown(self, condition: Condition) -> list[RawImage]:
        return await self._shown[condition].get(lambda: self._make(condition))

    async def score(self, condition: Condition, question: Question) -> Prediction:
        """Questions about the same pixels go in one request, and share a pass over them."""

        async def send(questions: list[Question]) -> Sequence[Prediction]:
            model = self._resolved.model
            request = ScoreRequest(
                checkpoint=model.checkpoint,
                images=await self.shown(condition),
                questions=questions,
                answer_prefix=self._resolved.answer_prefix,
            )
            return await self._context.model.score(model, request)

        return await self._questions[condition].join(question, send)

    async def _make(self, condition: Condition) -> list[RawImage]:
        if condition != CLEAN:
            return await self._corruptions.join(condition, self._corrupt)

        def decode() -> list[RawImage]:
            loaded = load_pixels(self._context, self.refs, self._resolved.spec.max_side)
            return [pixels_to_message(loaded.pop(0)) for _ in self.refs]

        return await asyncio.to_thread(decode)

    async def _corrupt(self, conditions: list[Condition]) -> list[list[RawImage]]:
        seed, engine, seed_digest = self._resolved.spec.seed, self._resolved.engine, ""
        if self._original:
            seed_digest = await asyncio.to_thread(pixel_digest, await self._original.clean())
        with blaming(self._suspect):
            variants = [
                await self._context.corruption.corrupt(image, conditions, seed, engine, seed_digest)
                for image in await self.shown(CLEAN)
            ]
        return [[each[condition] for each in variants] for condition in conditions]
