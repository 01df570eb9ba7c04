"""A persuasion cell takes several slow steps, and each is cached as soon as it is done."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from vlmgauge.core.digests import digest_of
from vlmgauge.core.records import Record
from vlmgauge_services.evaluator.store.cache import ResultCache

R = TypeVar("R", bound=Record)


class Steps:
    """The steps of one cell. `shared` holds those of its other modes, whatever the cache does."""

    def __init__(self, cache: ResultCache, shared: dict[str, Any], *, no_cache: bool) -> None:
        self._cache = cache
        self._shared = shared
        self._no_cache = no_cache
        self.computed = False
        """Whether any step had to be worked out."""
        self.provisional = False
        """Whether a step met a fault that may pass, so that another attempt should repeat it."""
        self.reused: dict[str, Any] = {}
        """The cache's entries that served, to be marked as used."""

    async def take(
        self,
        asked: object,
        kind: type[R],
        compute: Callable[[], Awaitable[R]],
        *,
        cacheable: bool,
        is_usable: Callable[[R], bool] = lambda result: True,
    ) -> R:
        """`asked` is all that can change the result. One that is `transient` is not kept.

        `is_usable` may block, and says whether a cached result can still serve.
        """
        key = digest_of(asked)
        if key in self._shared:
            return kind.model_validate(self._shared[key])

        def recall() -> R | None:
            value = self._cache.find([key]).get(key)
            if value is None or not is_usable(found := kind.model_validate(value)):
                return None
            self._shared[key] = self.reused[key] = value
            return found

        if cacheable and not self._no_cache and (known := await asyncio.to_thread(recall)):
            return known
        self.computed = True
        result = await compute()
        if getattr(result, "transient", False):
            self.provisional = True
            return result
        self._shared[key] = result.model_dump(mode="json")
        if cacheable:
            await asyncio.to_thread(self._cache.add, {key: self._shared[key]})
        return result
