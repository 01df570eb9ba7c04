"""Shows what a run's checkpoint saw. Corrupted images are not stored, so they are made again."""

import asyncio
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from vlmgauge.core.cells import CellKey
from vlmgauge.core.conditions import BUILT_IN, CLEAN, stages_of
from vlmgauge.core.errors import (
    InputError,
    NotFoundError,
    StateError,
    UnavailableError,
    VlmgaugeError,
)
from vlmgauge.core.images import decode_image, limit_side, png_of
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.variants import as_photographed
from vlmgauge.report.exhibits import (
    FEWEST_SHOT_BYTES,
    IMAGES_SHOWN,
    MOST_SHOT_BYTES,
    MOST_SHOTS,
    Exhibit,
    Preview,
    Shot,
)
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.v1.report_pb2 import ShotImage
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.memory import cost_of_showing
from vlmgauge_services.evaluator.runs.items import asked_items

_LONGEST_SIDE = 768
# A reader is waiting, and a page with clean images alone is better than none.
_ENGINE_SECONDS = 10.0


async def find_exhibits(
    context: Context, reference: str, shots: Sequence[Shot], shot_bytes: int = 0
) -> list[Exhibit]:
    """An image that can no longer be had is no error: its exhibit says why."""
    shot_bytes = shot_bytes or MOST_SHOT_BYTES
    if len(shots) > MOST_SHOTS:
        raise InputError(f"Ask for at most {MOST_SHOTS} shots at a time, not {len(shots):,}.")
    if not FEWEST_SHOT_BYTES <= shot_bytes <= MOST_SHOT_BYTES:
        raise InputError(f"shot_bytes must be from {FEWEST_SHOT_BYTES:,} to {MOST_SHOT_BYTES:,}.")
    exhibitor = await _open(context, reference, shots)
    made = {shot: await exhibitor.exhibit(shot, shot_bytes) for shot in dict.fromkeys(shots)}
    return [made[shot] for shot in shots]


async def find_image(context: Context, reference: str, shot: Shot, number: int) -> ShotImage:
    """With no loss. Unlike an exhibit, it raises if the image can no longer be had."""
    if shot.edit:
        raise InputError("An edited image is given only as a preview, by GetExhibits.")
    return await (await _open(context, reference, [shot])).whole(shot, number)


async def _open(context: Context, reference: str, shots: Sequence[Shot]) -> "_Exhibitor":
    run = (await asyncio.to_thread(context.store.runs.get, reference)).run
    if run.spec is None or run.provenance is None:
        why = "was imported without its dataset" if run.spec is None else "has shown no image"
        raise StateError(f"Run {run.id} {why}.")
    exhibitor = _Exhibitor(context, run.id, run.spec, run.provenance)
    await exhibitor.prepare(shots)
    return exhibitor


class _Exhibitor:
    def __init__(
        self, context: Context, run_id: str, spec: RunSpec, provenance: Provenance
    ) -> None:
        self._context = context
        self._run_id = run_id
        self._spec = spec
        self._provenance = provenance
        self._items: Mapping[str, Item] = {}
        self._engine: Engine | None = None
        self._engine_note = ""
        self._lost: dict[str | None, str] = {}
        """Why a corruption can no longer be applied as it was."""

    async def prepare(self, shots: Sequence[Shot]) -> None:
        self._items = await asyncio.to_thread(asked_items, self._context.store, self._spec)
        grid = {CLEAN, *self._spec.conditions}
        for shot in shots:
            if shot.item not in self._items or shot.condition not in grid or not self._shown(shot):
                raise NotFoundError(
                    f"Run {self._run_id} has no cell of item {shot.item!r} ({shot.condition})."
                )
        if made := [shot for shot in shots if self._is_made(shot)]:
            await self._check_engine(made)

    def _is_made(self, shot: Shot) -> bool:
        """Whether its pixels come from the corruption service, and not from the store."""
        return shot.condition != CLEAN and shot.corruption not in self._provenance.variants

    def _shown(self, shot: Shot) -> Item | None:
        item = self._items[shot.item]
        is_real = shot.corruption in self._provenance.variants
        return as_photographed(item, shot.condition) if is_real else item

    async def _check_engine(self, shots: Sequence[Shot]) -> None:
        then = self._provenance
        try:
            async with asyncio.timeout(_ENGINE_SECONDS):
                engine = await self._context.corruption.engine(then.engine)
        except (TimeoutError, VlmgaugeError) as error:
            self._give_up(str(error) or "The corruption service does not answer.")
            return
        if engine.version != then.engine_version:
            self._give_up(
                f"The run used version {then.engine_version} of the {then.engine} engine, and "
                f"the corruption service now has version {engine.version}."
            )
            return
        for name in dict.fromkeys(shot.corruption for shot in shots if shot.corruption):
            for stage in stages_of(name):
                if engine.plugins.get(stage) != then.plugins.get(f"corruption:{stage}"):
                    self._lost[name] = "The corrupted images cannot be made again. " + (
                        f"This version of vlmgauge makes {stage} differently."
                        if stage in BUILT_IN
                        else f"The plug-in that adds {stage} has changed since the run, or is not "
                        "loaded."
                    )
        self._engine = engine
        if changed := [
            name
            for name, number in sorted(engine.libraries.items())
            if then.libraries.get(f"corruption.{name}") != number
        ]:
            self._engine_note = (
                f"The corrupted images were made again with other versions of {', '.join(changed)}"
                ", so they may differ slightly from what the checkpoint saw."
            )

    def _give_up(self, cause: str) -> None:
        self._engine = None
        self._engine_note = f"The corrupted images cannot be made again. {cause}"

    async def exhibit(self, shot: Shot, shot_bytes: int) -> Exhibit:
        item = self._items[shot.item]
        if shot.corruption in self._lost:
            return Exhibit(item=item, note=self._lost[shot.corruption])
        note = self._engine_note if self._is_made(shot) else ""
        if self._is_made(shot) and self._engine is None:
            return Exhibit(item=item, note=note)
        images = (self._shown(shot) or item).images
        try:
            shown = [await self._edit_of(shot)] if shot.edit else images[:IMAGES_SHOWN]
            each = shot_bytes // len(shown)
            previews = [await self._preview(shot, image, each) for image in shown]
        except UnavailableError as error:
            self._give_up(str(error))
            return Exhibit(item=item, note=self._engine_note)
        except VlmgaugeError as error:
            return Exhibit(item=item, note=str(error))
        return Exhibit(item=item, previews=tuple(previews), note=note)

    async def whole(self, shot: Shot, number: int) -> ShotImage:
        images = (self._shown(shot) or self._items[shot.item]).images
        if number >= len(images):
            raise NotFoundError(f"Item {shot.item!r} has no image {number}, counting from 0.")
        image, is_made = images[number], self._is_made(shot)
        if is_made and (self._engine is None or shot.corruption in self._lost):
            raise StateError(self._lost.get(shot.corruption, self._engine_note))
        async with self._context.memory.holding(cost_of_showing([image], self._spec.max_side)):
            if not is_made:
                stored = await asyncio.to_thread(self._context.store.images.read, image)
                return ShotImage(file=stored)
            pixels = await self._pixels(shot, image)
            file = await asyncio.to_thread(png_of, pixels)
        return ShotImage(file=file, note=self._engine_note)

    async def _preview(self, shot: Shot, image: ImageRef, most_bytes: int) -> Preview:
        # An edit's original is decoded too.
        held = [image, *self._items[shot.item].images[: bool(shot.edit)]]
        async with self._context.memory.holding(cost_of_showing(held, self._spec.max_side)):
            return await asyncio.to_thread(_preview, await self._pixels(shot, image), most_bytes)

    async def _edit_of(self, shot: Shot) -> ImageRef:
        key = CellKey(shot.item, shot.rotation, shot.mode, *shot.condition)
        for cell in await asyncio.to_thread(self._context.store.cells.find, self._run_id, [key]):
            if made := cell.evidence and getattr(cell.evidence, shot.edit):
                image: ImageRef = made.image
                return image
        raise NotFoundError(f"The cell has no {shot.edit} image.")

    async def _pixels(self, shot: Shot, image: ImageRef) -> Pixels:
        pixels = await asyncio.to_thread(self._decode, image)
        if not self._is_made(shot):
            return pixels
        assert self._engine is not None
        draws = ""
        if shot.edit:
            # An edited image gets the noise or fog of its original.
            original = await asyncio.to_thread(self._decode, self._items[shot.item].images[0])
            draws = pixel_digest(original)
        variants = await self._context.corruption.corrupt(
            pixels_to_message(pixels), [shot.condition], self._spec.seed, self._engine, draws
        )
        return pixels_from_message(variants[shot.condition])

    def _decode(self, image: ImageRef) -> Pixels:
        pixels = decode_image(self._context.store.images.read(image), self._context.settings)
        return limit_side(pixels, self._spec.max_side)


def _preview(pixels: Pixels, most_bytes: int) -> Preview:
    """Shrinking hides noise, so the quality gives way before the size does."""
    height, width = pixels.shape[:2]
    side, quality = min(max(height, width), _LONGEST_SIDE), 82
    while True:
        file = io.BytesIO()
        Image.fromarray(limit_side(pixels, side)).save(file, "WEBP", quality=quality, method=2)
        if file.tell() <= most_bytes:
            return Preview(webp=file.getvalue(), width=width, height=height)
        if quality < 82:
            side = max(1, int(side * min(0.9, (most_bytes / file.tell()) ** 0.5)))
        quality = 45
