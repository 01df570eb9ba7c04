"""Reasons to doubt a run's figures, as sentences.

- Low option mass: the mean is under 0.5, or over 5% of the cells are, among the clean cells or
  among the corrupted ones.
- No response to the image: in over 95% of corrupted cells, no probability moved by more than 2% of
  itself.
- A collapse onto some answers: on clean images, the others are given at most a fifth as often as
  they are right, on enough items to tell. In free text or with no labels: one answer in 95% of the
  clean cells of 12 items or more, unless it is right.
- Any reply, rationale or thinking that was cut short, and any reply with no confidence.
- Any failed or missing cell. They are left out of every figure.
- Under 20 images with a weight above 0.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from vlmgauge.core.modes import FAITHFULNESS
from vlmgauge.core.prompts import answer_names
from vlmgauge.core.summary import CellCounts
from vlmgauge.metrics.formulas import NO_PICK, ROUNDING, SMALLEST_PROBABILITY, UNLISTED_TOLERANCE
from vlmgauge.metrics.registry import tallies
from vlmgauge.metrics.scores import JUDGED_FIELDS, Scores, Slice
from vlmgauge.metrics.table import Table

LOW_MASS = 0.5
MOSTLY_UNFINISHED = 0.5
FEW_IMAGES = 20
_MANY_LOW_MASS_CELLS = 0.05
_STILL_LOG_PROBABILITY = 0.02
_MOSTLY = 0.95
_SHUNNED_SHARE = 0.2
# A model that guesses passes over an answer that is right for this many items once in 400 runs.
_TELLING_ITEMS = 6
_ALIKE_ITEMS = 12
_CHUNK = 4096
_CAUSES_SHOWN = 6


def gaps(table: Table, counts: CellCounts | None) -> Iterator[str]:
    """Cells that failed or are missing."""
    failed = max(table.failed, counts.failed if counts else 0)
    if failed:
        commonest = min(table.errors, key=lambda text: (-table.errors[text], text), default=None)
        cause = f" The commonest cause: {commonest}" if commonest else ""
        yield f"{cells(failed)} failed, so the run is incomplete.{cause}"
    if counts and (missing := counts.planned - table.scored - failed) > 0:
        yield f"{cells(missing)} of the {counts.planned:,} planned had no result."


def low_masses(scores: Scores) -> dict[str, float]:
    """The mean option mass of the clean cells and of the corrupted ones, where it is too low.

    Clean cells are few, so one mean would hide them, yet every shift is measured from them. So
    could the other modes hide one mode, which is then named.
    """
    kinds = _kinds(scores)
    if pooled := _low_means(kinds):
        return pooled
    return _low_means(
        {
            f"{kind} ({mode.value})": mode.where(mode.clean == (kind == "clean"))
            for mode in scores.slices(["mode"])
            for kind in kinds
        }
    )


def _low_means(parts: Mapping[str, Slice]) -> dict[str, float]:
    return {
        kind: mean
        for kind, part in parts.items()
        if (mean := tallies(part, ["option_mass"])["option_mass"].value) is not None
        and mean < LOW_MASS - ROUNDING
    }


def _kinds(scores: Scores) -> dict[str, Slice]:
    everything = scores.everything()
    return {"clean": everything.where(scores.clean), "corrupted": everything.where(~scores.clean)}


def doubts(scores: Scores) -> Iterator[str]:
    """Signs that the probabilities do not mean what they seem to."""
    if means := low_masses(scores):
        held = " and ".join(
            f"{mean:.2g} of the probability on {kind} images" for kind, mean in means.items()
        )
        yield (
            f"The option labels hold only {held}, so the figures may be noise. Check the prompt "
            "and the answer prefix."
        )
    for kind, part in _kinds(scores).items():
        mass = part.column("option_mass")
        low = int((mass < LOW_MASS).sum())
        if not any(name.startswith(kind) for name in means) and low > _MANY_LOW_MASS_CELLS * len(
            mass
        ):
            yield (
                f"In {cells(low)} of {kind} images, the option labels hold under {LOW_MASS} of "
                "the probability."
            )
    blank_mass = scores.table.blank.column("option_mass")
    if len(blank_mass) and (mean := blank_mass.mean()) < LOW_MASS:
        yield (
            f"On a blank image the option labels hold only {mean:.2g} of the probability, so the "
            "checkpoint would seldom give the answers that are read there."
        )
    yield from _answer_gaps(scores.table)
    yield from _bounded(scores.table)
    yield from _collapse(scores)
    yield from _one_answer(scores)
    if _ignores_images(scores):
        yield (
            "The predictions do not respond to the image: corruption hardly moves them. A model "
            "that ignores the image has a RAS near 0, so read RAS together with accuracy."
        )


def unfinished_share(table: Table) -> float:
    """Of the cells that a limit on tokens left with no answer, or with part of one."""
    cut = np.nansum([table.column(name) for name in ("unanswered", "reply_truncated")])
    return float(cut) / max(len(table), 1)


def _answer_gaps(table: Table) -> Iterator[str]:
    if unanswered := int(np.nansum(table.column("unanswered"))):
        yield (
            f"In {unanswered:,} of {cells(len(table))}, the checkpoint had not finished thinking. "
            "They have no answer, are never right, and are left out of RAS and calibration. "
            "--thinking-tokens allows more."
        )
    truncated = table.column("reply_truncated")
    replies = ~np.isnan(truncated)
    if cut := int(np.nansum(truncated)):
        yield (
            f"{cut:,} of {int(replies.sum()):,} replies were cut short, and count as they are. "
            "--reply-tokens allows longer ones."
        )
    if lacking := int(np.nansum(table.column("no_confidence"))):
        effect = "there is no RAS" if lacking == replies.sum() else "RAS leaves them out"
        yield (
            f"{lacking:,} of {int(replies.sum()):,} replies have no confidence, as when an "
            "endpoint leaves out the end token's probability or gives no log-probabilities, "
            f"so {effect}. Calibration needs one too."
        )


def _bounded(table: Table) -> Iterator[str]:
    if bounded := int(np.nansum(table.column("bounded"))):
        text = (
            f"In {bounded:,} of {cells(len(table))}, marked `bounded`, the endpoint did not list "
            f"every option. Their probabilities are right to within {UNLISTED_TOLERANCE}, which is "
            "too rough for RAS after temperature scaling, so there is none."
        )
        if lacking := int(np.nansum(table.column("no_nll"))):
            text += (
                f" In {lacking:,} of them the right option has less than that, so there is no NLL "
                "for any set of cells that holds one."
            )
        yield text


def no_labels(table: Table) -> Iterator[str]:
    if table.is_unlabelled:
        yield (
            "The items have no labels, so there is no accuracy or RAS. The figures show how far "
            "answers change, and not whether they are right."
        )


def _one_answer(scores: Scores) -> Iterator[str]:
    """A collapse where no option is known to be right: in free text, or with no labels."""
    table = scores.table
    answered = scores.clean & (table.rows["answer"] < 0) & (table.column("pick") != NO_PICK)
    if len(table.items) < _ALIKE_ITEMS or not answered.any():
        return
    most = int(np.unique(table.column("pick")[answered], return_counts=True)[1].max())
    if most >= _MOSTLY * scores.clean.sum() and not scores.score[answered].mean() >= _MOSTLY:
        yield (
            f"The answers collapse: {most:,} of {int(scores.clean.sum()):,} on clean images are "
            "the same. The checkpoint may be damaged, or may be misread."
        )


def _collapse(scores: Scores) -> Iterator[str]:
    """Answers that the model all but never gives, although they are often right."""
    table = scores.table
    clean = scores.clean & scores.has_probs & (table.rows["answer"] >= 0)
    if not clean.any():
        return
    width, cell_count = int(table.rows["options"].max()), int(clean.sum())
    picked, gold = (
        np.bincount(positions[clean].astype(int), minlength=width)
        for positions in (table.column("pick"), table.rows["answer"])
    )
    shunned = picked <= _SHUNNED_SHARE * gold
    given, right = picked[shunned].sum(), gold[shunned].sum()
    # The rotations and modes of an item are not separate pieces of evidence.
    items_per_cell = len(table.items) / len(table.views)
    if right and items_per_cell * (right - given) ** 2 / right >= _TELLING_ITEMS:
        labels = np.array(answer_names(width, yes_no=table.has_margins))
        yield (
            f"The answers collapse onto {' and '.join(labels[~shunned])}: {cell_count - given:,} "
            f"of {cell_count:,} on clean images, where {cell_count - right:,} would be right. The "
            "checkpoint may be damaged, or its answers may be read in the wrong place."
        )


def rationale_gaps(table: Table) -> Iterator[str]:
    """What the judges and the editor did not cover, and rationales that were cut short."""
    for metric in FAITHFULNESS:
        causes = {cause: n for (name, cause), n in table.uncovered.items() if name == metric}
        if ranked := sorted(causes, key=lambda cause: (-causes[cause], cause)):
            listed = " ".join(f"{cause} ({causes[cause]:,})." for cause in ranked[:_CAUSES_SHOWN])
            more = f" Each cell's {metric}_gap has the rest." * (len(ranked) > _CAUSES_SHOWN)
            total = cells(sum(causes.values()))
            yield f"{metric.capitalize()} does not cover {total}. {listed}{more}"
    truncated = table.column("truncated")
    if cut := int(np.nansum(truncated)):
        unjudged = np.isnan([table.column(field) for field in JUDGED_FIELDS.values()]).all(axis=0)
        fate = "count as they are"
        # A run that checks nothing has no gaps. Version 0.1 judged such rationales as if whole.
        if table.uncovered and (left_out := int(np.nansum(truncated[unjudged]))):
            fate = "were not judged, though their answers count"
            if left_out < cut:
                fate = f"{left_out:,} of those were not judged. The rest count as they are"
        yield (
            f"{cut:,} of {int((~np.isnan(truncated)).sum()):,} rationales were cut short, and "
            f"{fate}. --rationale-tokens allows longer ones."
        )


def thin_data(scores: Scores) -> Iterator[str]:
    images = len(np.unique(scores.cluster[scores.weight > 0]))
    if len(scores.table) and not images:
        yield "Every item that was scored has weight 0, so there are no figures."
    elif 0 < images < FEW_IMAGES:
        yield (
            f"Too few images ({images}): intervals from fewer than {FEW_IMAGES} are rough, "
            "and one image gives none."
        )


def unpaired_cells(scores: Scores) -> Iterator[str]:
    unpaired = int((~scores.clean & (scores.clean_row < 0)).sum())
    if unpaired:
        yield f"RAS and the shifts leave out {cells(unpaired)} whose clean cell has no result."


def ragged_grid(table: Table) -> Iterator[str]:
    """As where items have different variants, or a file holds part of a grid."""
    conditions = len(table.conditions) + bool(len(table.blank_rows))
    if (absent := len(table.views) * conditions - table.scored - table.failed) > 0:
        yield (
            f"Not every item is there under every condition: the grid lacks {cells(absent)}. "
            "Accuracies are then of different items, so go by the changes from clean, each of "
            "which is on its own items."
        )


def cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count:,} cells"


def _ignores_images(scores: Scores) -> bool:
    # On a log scale, because a model that is sure of every answer still moves its small odds.
    table, confidence = scores.table, scores.table.column("confidence")
    paired = np.flatnonzero(~np.isnan(scores.confidence_shift))
    still = 0
    for start in range(0, len(paired), _CHUNK):
        rows = paired[start : start + _CHUNK]
        # A written reply has only its confidence, and an answer that can change beside it.
        now, before = (
            np.column_stack([table.padded_probs(side), confidence[side], 1 - confidence[side]])
            for side in (rows, scores.clean_row[rows])
        )
        moves = np.log(np.fmax(now, SMALLEST_PROBABILITY) / np.fmax(before, SMALLEST_PROBABILITY))
        same = scores.has_probs[rows] | (scores.flipped[rows] == 0)
        still += int(((np.abs(moves).max(axis=1) < _STILL_LOG_PROBABILITY) & same).sum())
    return still > _MOSTLY * len(paired)
