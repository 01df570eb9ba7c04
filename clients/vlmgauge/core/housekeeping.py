"""What a prune may remove, and what it found."""

from typing import Annotated, TypeAlias

from pydantic import Field

from vlmgauge.core.records import Record

Days: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PruneRules(Record):
    """With none set, a prune removes no run and no cached result."""

    older_than_days: Days | None = None
    keep_runs: Annotated[int, Field(ge=0)] | None = None
    include_unfinished: bool = False
    unused_days: Days | None = None
    dry_run: bool = False

    @property
    def removes_runs(self) -> bool:
        return self.older_than_days is not None or self.keep_runs is not None


class Usage(Record):
    """What one table, or one kind of file, held when the prune began, and what it lost."""

    kind: str
    count: int
    size_bytes: int
    removed: int = 0
    removed_bytes: int = 0


class PruneReport(Record):
    """What takes the disk, and what was removed or, in a dry run, would be."""

    usage: tuple[Usage, ...]
    database_bytes_before: int
    database_bytes_after: int
    notes: tuple[str, ...] = ()
    dry_run: bool = False

    @property
    def removed(self) -> dict[str, int]:
        """How many went, for each kind that lost any."""
        return {one.kind: one.removed for one in self.usage if one.removed}
