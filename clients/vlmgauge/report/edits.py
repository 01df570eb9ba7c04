"""A rationale's edit as a card shows it: the pixels that it could change, and what it did."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from vlmgauge.core.cells import Cell
from vlmgauge.core.edits import EditOutcome
from vlmgauge.report.phrasing import signed

_LONGEST_SIDE = 512
# Clear, and then Okabe and Ito's orange and blue, through which the image still shows.
_TINTS = (0, 0, 0, 0, 230, 159, 0, 170, 0, 114, 178, 170)


class Effect(NamedTuple):
    mark: str
    """`yes`, `no`, or `unknown` for a score that is positive only because of the control."""
    words: str


def effect_of(cell: Cell, score: float) -> Effect:
    """The score alone would mislead: it is positive too if the control strengthens a decision."""
    original = cell.answer_margin if cell.margin is None else cell.margin
    assert original is not None
    assert cell.edited_margin is not None
    sign = -1 if cell.margin is not None and cell.margin < 0 else 1

    def deed(margin: float, subject: str, *, flipped: bool = False) -> str:
        gain = sign * (margin - original)
        if cell.margin is not None and (margin >= 0) != (cell.margin >= 0):
            return f"flipped {subject} to {'yes' if margin >= 0 else 'no'}"
        if flipped:
            return f"flipped {subject} to another answer"
        if round(gain, 2) == 0:
            return f"left {subject} as it was"
        return f"{'strengthened' if gain > 0 else 'weakened'} {subject} by {abs(gain):.2f}"

    words = deed(cell.edited_margin, "the decision", flipped=bool(cell.edit_flipped))
    if cell.control_margin is not None:
        words += f", and the control {deed(cell.control_margin, 'it')}"
    has_weakened = sign * (cell.edited_margin - original) < 0
    mark = "no" if score <= 0 else "yes" if has_weakened else "unknown"
    return Effect(mark, f"Sensitivity {signed(score)}: the edit {words}")


def mask_overlay(edit: EditOutcome) -> str:
    """A see-through picture of the edit's mask and the control's, as a data URI."""
    assert edit.mask is not None
    step = -(-max(edit.mask.width, edit.mask.height) // _LONGEST_SIDE)
    tints = edit.mask.array()[::step, ::step].astype(np.uint8)
    control = edit.control_mask
    if control and (control.width, control.height) == (edit.mask.width, edit.mask.height):
        tints[control.array()[::step, ::step] & (tints == 0)] = 2
    picture, file = Image.fromarray(tints), io.BytesIO()
    picture.putpalette(_TINTS, "RGBA")
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
