"""Chooses the items to run: filters, then a stratified sample, then a limit."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import Item
from vlmgauge.core.specs import Selection
from vlmgauge.datasets._checks import check_some_weight, quote


def select_items(items: Sequence[Item], selection: Selection, seed: int) -> list[Item]:
    """The selected items, in their own order. Selecting from them again changes nothing."""
    chosen = [
        item
        for item in items
        if (not selection.categories or item.category in selection.categories)
        and (not selection.splits or item.split in selection.splits)
    ]
    # Where nothing is filtered out, an earlier sample or limit may have emptied a name.
    if len(chosen) < len(items):
        _check_names("category", selection.categories, {item.category for item in items})
        _check_names("split", selection.splits, {item.split for item in items})
        if not chosen:
            there = {item.category for item in items if item.split in selection.splits}
            raise DatasetError(
                f"No item has both such a category and such a split. In that split, "
                f"{_existing(there)}"
            )
    if selection.sample is not None and selection.sample < len(chosen):
        chosen = _sample(chosen, selection.sample, seed)
    chosen = chosen[: selection.limit]
    check_some_weight(chosen, "the selection")
    return chosen


def _check_names(field: str, wanted: Sequence[str], present: set[str | None]) -> None:
    if unknown := [name for name in wanted if name not in present]:
        raise DatasetError(
            f"No item has the {field} {' or '.join(map(quote, unknown))}: {_existing(present)}"
        )


def _existing(present: set[str | None]) -> str:
    names = sorted(filter(None, present))
    return f"the items have {', '.join(map(quote, names)) or 'none'}."


def _sample(items: list[Item], size: int, seed: int) -> list[Item]:
    # Ranking by a hash keeps the draw the same across row orders and library versions.
    def lot(name: str) -> bytes:
        return hashlib.sha256(f"{seed}\n{name}".encode(errors="surrogatepass")).digest()

    strata: dict[str, list[str]] = defaultdict(list)
    for item in items:
        strata[item.category or ""].append(item.id)
    shares = {name: divmod(size * len(ids), len(items)) for name, ids in strata.items()}
    spare = size - sum(whole for whole, _ in shares.values())
    by_remainder = sorted(shares, key=lambda name: (-shares[name][1], lot(name)))
    drawn: set[str] = set()
    for rank, name in enumerate(by_remainder):
        drawn.update(sorted(strata[name], key=lot)[: shares[name][0] + (rank < spare)])
    return [item for item in items if item.id in drawn]
