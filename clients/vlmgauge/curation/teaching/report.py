"""How many rationales were kept, and how much they differ."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.judges import ROLES, JudgeSpec
from vlmgauge.core.records import Record
from vlmgauge.curation.teaching.curation import Candidate
from vlmgauge.curation.teaching.teacher import KINDS, Teacher


class Diversity(Record):
    """Mean cosine distances between the embeddings of two rationales. None without a pair."""

    overall: float | None
    within_item: float | None
    """Between the rationales of one item, averaged over the items that have two or more."""
    rationales: int
    items: int


class JudgeCounts(Record):
    passed: int
    failed: int
    not_covered: int


class SplitCounts(Record):
    items: int
    yes: int
    records: int


class RationaleReport(Record):
    """What became of a teacher's rationales: written, judged, kept and split."""

    teacher: Teacher
    weights_digest: str
    judges: JudgeSpec | None
    embedder: str
    planned: int
    cached: int
    outcomes: dict[str, int]
    """How many were kept, and how many were not for each reason."""
    kept_by_kind: dict[str, int]
    judged: dict[str, JudgeCounts]
    """For `consistency` and `groundedness`, if they were judged."""
    splits: dict[str, SplitCounts]
    diversity: dict[str, Diversity]
    """Of the rationales that were `written`, repeats included, and of those that were `kept`."""
    warnings: tuple[str, ...]


def mean_distance(vectors: NDArray[np.float32]) -> float:
    """The mean of 1 − cosine over all pairs of two or more unit vectors, in linear time."""
    count, exact = len(vectors), vectors.astype(np.float64)
    total = exact.sum(axis=0)
    return max(0.0, 1 - float(total @ total - (exact**2).sum()) / (count * (count - 1)))


def diversity_of(
    candidates: Sequence[Candidate], vectors: Mapping[str, NDArray[np.float32]]
) -> Diversity:
    by_item = defaultdict(list)
    for candidate in candidates:
        by_item[candidate.item.id].append(vectors[candidate.text])
    within = [mean_distance(np.array(some)) for some in by_item.values() if len(some) > 1]
    every = np.array([vectors[candidate.text] for candidate in candidates])
    return Diversity(
        overall=mean_distance(every) if len(every) > 1 else None,
        within_item=fmean(within) if within else None,
        rationales=len(candidates),
        items=len(within),
    )


def tally(
    candidates: Sequence[Candidate],
    vectors: Mapping[str, NDArray[np.float32]],
    warnings: Sequence[str],
) -> dict[str, object]:
    """The fields of a report that follow from the rationales."""
    kept = [candidate for candidate in candidates if candidate.outcome == "kept"]
    written = [candidate for candidate in candidates if candidate.text]
    splits = _split_counts(candidates)
    return {
        "planned": len(candidates),
        "cached": sum(candidate.written.cached for candidate in candidates),
        "outcomes": {"kept": 0} | Counter(candidate.outcome for candidate in candidates),
        "kept_by_kind": {kind: sum(one.written.kind == kind for one in kept) for kind in KINDS},
        "judged": _judge_counts(candidates),
        "splits": splits,
        "diversity": {
            "written": diversity_of(written, vectors),
            "kept": diversity_of(kept, vectors),
        },
        "warnings": (*warnings, *_warnings(candidates, kept, splits)),
    }


def _judge_counts(candidates: Sequence[Candidate]) -> dict[str, JudgeCounts]:
    counts = {}
    for role in ROLES:
        judgements = (getattr(candidate, role) for candidate in candidates)
        if verdicts := Counter(judgement.passed for judgement in judgements if judgement):
            counts[str(role)] = JudgeCounts(
                passed=verdicts[True], failed=verdicts[False], not_covered=verdicts[None]
            )
    return counts


def _split_counts(candidates: Sequence[Candidate]) -> dict[str, SplitCounts]:
    counts = {}
    for split in ("train", "test"):
        own = [candidate for candidate in candidates if candidate.split == split]
        answers = {candidate.item.id: candidate.item.answer for candidate in own}
        counts[split] = SplitCounts(
            items=len(answers),
            yes=list(answers.values()).count(0),
            records=sum(candidate.outcome == "kept" for candidate in own),
        )
    return counts


def _warnings(
    candidates: Sequence[Candidate], kept: Sequence[Candidate], splits: Mapping[str, SplitCounts]
) -> list[str]:
    warnings = []
    if cut := sum(candidate.written.truncated for candidate in candidates):
        warnings.append(
            f"Rationales that reached the token limit, and lost any unfinished sentence: {cut:,}."
        )
    if leaking := {one.item.id for one in candidates if one.split == "neither"}:
        warnings.append(
            "Items in neither split, since they share a message or an image with a test item: "
            f"{len(leaking):,}."
        )
    if splits["test"].items and splits["test"].yes in (0, splits["test"].items):
        warnings.append("Every held-out item has the same label.")
    labels = Counter(one.item.answer for one in kept if one.split == "train")
    if not labels:
        warnings.append("No training record was kept.")
    elif 4 * min(labels[0], labels[1]) < labels.total():
        warnings.append(
            f"The training records lean to one label: {labels[0]:,} yes and {labels[1]:,} no."
        )
    return warnings
