"""Selects from a pool, and says how the result depends on the weights."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from vlmgauge.core.errors import InputError
from vlmgauge.curation.selecting.greedy import Cosines, Floats, Taken, Vectors, take_greedily
from vlmgauge.curation.selecting.pool import Candidate, Source, count_categories, count_sources
from vlmgauge.curation.selecting.records import Benchmark, Pick, Reweighting, Selector, SelectSpec

_OTHER_WEIGHTS = ((0, 1), (1, 4), (1, 2), (1, 1), (2, 1), (4, 1), (1, 0))
_NEAR_DUPLICATE = 0.02


def check_selectors(sources: Sequence[Source], selectors: Sequence[Selector]) -> None:
    for (name, number), count in Counter((one.source, one.dataset) for one in selectors).items():
        if number >= len(sources):
            raise InputError(f"The selector {name!r} names dataset {number}, counting from 0.")
        if count > 1:
            raise InputError(f"The selector {name!r} is given twice.")
    for number, source in enumerate(sources):
        if not any(selector.dataset == number for selector in selectors):
            raise InputError(f"No selector has answered items of {source.name}.")


def mean_kappa(pool: Sequence[Candidate], selectors: Sequence[Selector]) -> Floats:
    kappa = np.array(
        [
            fmean(selector.kappa[item.id] for selector in selectors if selector.dataset == number)
            for number, item in pool
        ]
    )
    if not kappa.any():
        raise InputError(
            "No selector changed its answer to any candidate, so every κ and weight would be 0. "
            "Use more corruptions, higher severities or other selectors."
        )
    return kappa


def select_benchmark(
    sources: Sequence[Source],
    selectors: Sequence[Selector],
    pool: Sequence[Candidate],
    images: Vectors,
    texts: Vectors,
    spec: SelectSpec,
) -> Benchmark:
    """`images` and `texts` have a row for each candidate of the pool."""
    kappa, cosines = mean_kappa(pool, selectors), Cosines(images, texts)
    taken = take_greedily(kappa, cosines, (spec.kappa_weight, spec.diversity_weight), spec.size)
    if not len(taken.order):
        raise InputError("No candidate scores above the mean. Give a size.")
    if not kappa[taken.order].any():
        raise InputError(
            "Every selected item has κ = 0, and so weight 0. Raise the size or the weight of κ."
        )
    picks = tuple(
        Pick(dataset=pool[n].dataset, item=pool[n].item.id, kappa=kappa[n], diversity=d, score=s)
        for n, d, s in zip(*(column.tolist() for column in taken), strict=True)
    )
    return Benchmark(
        spec=spec,
        picks=picks,
        selectors=tuple(selector.model_copy(update={"kappa": {}}) for selector in selectors),
        sources=count_sources(sources, pool, picks),
        composition=count_categories(sources, pool, picks),
        pool_mean_kappa=float(kappa.mean()),
        reweightings=tuple(_reweigh(kappa, cosines, taken, one) for one in _OTHER_WEIGHTS),
        warnings=(*_selector_warnings(sources, selectors), *_pick_warnings(picks)),
    )


def _reweigh(
    kappa: Floats, cosines: Cosines, chosen: Taken, weights: tuple[float, float]
) -> Reweighting:
    other = take_greedily(kappa, cosines, weights, len(chosen.order))
    return Reweighting(
        kappa_weight=weights[0],
        diversity_weight=weights[1],
        overlap=float(np.isin(chosen.order, other.order).mean()),
        mean_kappa=float(kappa[other.order].mean()),
        mean_diversity=float(other.diversity.mean()),
    )


def _selector_warnings(sources: Sequence[Source], selectors: Sequence[Selector]) -> Iterator[str]:
    for selector in selectors:
        yield from selector.warnings
        if selector.incomplete:
            yield (
                f"Items left out for a failed or missing cell in {selector.source}: "
                f"{selector.incomplete:,}."
            )
    if len({selector.conditions for selector in selectors}) > 1:
        yield "The selectors ran under different conditions, so their κ are on different scales."
    panels = {
        tuple(sorted(one.weights_digest for one in selectors if one.dataset == number))
        for number in range(len(sources))
    }
    if len(panels) > 1:
        yield "The datasets had different selectors, so κ may favour one of them."
    if any(digest and panel.count(digest) > 1 for panel in panels for digest in panel):
        yield "Two selectors have the same weights, so that model counts twice."


def _pick_warnings(picks: Sequence[Pick]) -> Iterator[str]:
    if steady := sum(pick.kappa == 0 for pick in picks):
        yield f"Selected items with κ = 0, which have weight 0 and count in no mean: {steady:,}."
    if twins := sum(pick.diversity < _NEAR_DUPLICATE for pick in picks):
        yield f"Selected items that nearly repeat earlier ones (D < {_NEAR_DUPLICATE}): {twins:,}."
