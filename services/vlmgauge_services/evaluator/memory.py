"""The evaluator's one budget for pixels, and what showing some images costs of it.

async with context.memory.holding(cost_of_showing(item.images, spec.max_side)):
    ...  # Decode, corrupt and send them, and keep none of it past the block.
"""

import ctypes
import gc
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar

import psutil

from vlmgauge.core.errors import ImageError
from vlmgauge.core.images import ImageSize
from vlmgauge.core.items import ImageRef
from vlmgauge_services.evaluator.budget import Budget

# The file, Pillow's image and its upright copy at four bytes a pixel, and two copies on the way to
# an array. Once an image is decoded, the same room serves its trip to the corruption service.
_DECODING_BYTES_PER_PIXEL = 15
# The corrupted pixels, the request that holds them, its encoding, and gRPC's copy of that.
_COPIES_PER_REQUEST = 4
# A judge gets an array of its own, and makes a message of it before its request.
_COPIES_TO_JUDGE = 2
# The edit and its control, their masks, and a call that redraws a region. Then each is shown.
_COPIES_TO_EDIT = 8
# How far the process may grow before what it no longer uses is looked for.
_SLACK_BYTES = 100_000_000

_lent: ContextVar[Budget | None] = ContextVar("lent", default=None)


def cost_of_decoding(images: Sequence[ImageRef | ImageSize]) -> int:
    """They are decoded one at a time, and in full before they are shrunk."""
    largest = max((image.width * image.height for image in images), default=0)
    return largest * _DECODING_BYTES_PER_PIXEL


def cost_of_showing(
    images: Sequence[ImageRef | ImageSize],
    max_side: int | None,
    *,
    requests: int = 1,
    judged: bool = False,
    edits: Sequence[ImageRef] | None = None,
) -> int:
    """The most bytes that the images take, from their files to the model service.

    `requests` are those in flight at once, each under any condition. `edits` are the edited images
    that come with the item, or None if it is not edited at all.
    """
    shown = sum(_bytes_shown(image, max_side) for image in images)
    request = shown * (_COPIES_PER_REQUEST + judged * _COPIES_TO_JUDGE)
    if edits is not None:
        supplied = sum(_bytes_shown(edit, max_side) for edit in edits)
        request += shown * _COPIES_TO_EDIT + supplied + cost_of_decoding(edits)
    return cost_of_decoding(images) + shown + requests * request


def _bytes_shown(image: ImageRef | ImageSize, max_side: int | None) -> int:
    scale = min(1, max_side / max(image.width, image.height)) if max_side else 1
    return 3 * max(1, round(image.width * scale)) * max(1, round(image.height * scale))


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._budget = Budget(limit)
        self._process = psutil.Process()
        self._least_resident = self._process.memory_info().rss

    @property
    def held(self) -> int:
        return self._budget.held

    def refusal(self, n_bytes: int) -> str | None:
        """Why that much can never be held."""
        if n_bytes <= self.limit:
            return None
        return (
            f"The images need {n_bytes:,} bytes of the evaluator's memory, past its limit of "
            f"{self.limit:,}. Shrink them with --max-side, or raise "
            "VLMGAUGE_EVALUATOR_MEMORY_BYTES."
        )

    @asynccontextmanager
    async def holding(self, n_bytes: int) -> AsyncIterator[None]:
        """Waits its turn, or raises `ImageError` if it can never fit. Blocks must not nest."""
        if refusal := self.refusal(n_bytes):
            raise ImageError(refusal)
        async with (_lent.get() or self._budget).holding(n_bytes):
            self._reclaim()
            yield

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Keeps all other work on pixels waiting. The block and its tasks have the whole budget."""
        async with self.holding(self.limit):
            token = _lent.set(Budget(self.limit))
            try:
                yield
            finally:
                _lent.reset(token)

    def _reclaim(self) -> None:
        """Pixels can outlive the block that held them, and the budget would not know."""
        resident = self._process.memory_info().rss
        self._least_resident = min(self._least_resident, resident)
        if resident - self._least_resident < _SLACK_BYTES:
            return
        # The traceback of a call that failed keeps its pixels in a cycle, and Python's own
        # schedule for finding those counts objects, not bytes.
        gc.collect()
        # glibc keeps what each thread has freed, for that thread alone.
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
        self._least_resident = self._process.memory_info().rss
