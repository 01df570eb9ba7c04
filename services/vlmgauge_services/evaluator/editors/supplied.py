"""The editor that takes the edited images that a dataset supplies."""

import numpy as np

from vlmgauge.core.edits import Box, EditPlan
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.evaluator.editors.editor import (
    Case,
    Change,
    Edit,
    NoControl,
    NotCovered,
    SuppliedEdit,
)
from vlmgauge_services.evaluator.editors.elements import Element, is_cited

UNNAMED = EditPlan(element="", action="modify")
"""The plan of an edit that names no element, which no judge can choose or confirm."""


def supplied_elements(case: Case, cited: list[Element]) -> list[Element]:
    """Those of the supplied edits that the rationale cites. Empty if an unnamed one is to serve."""
    if not case.supplied:
        raise NotCovered("edit", "The dataset supplies no edit for this item")
    missed = " ".join(element.name for element in cited if element.action == "add")
    names = dict.fromkeys(edit.element for edit in case.supplied)
    elements = [
        Element(name, "add" if is_cited(name, missed) else "remove")
        for name in names
        if is_cited(name, case.rationale, case.message)
    ]
    if not elements and UNNAMED.element not in names:
        raise NotCovered(
            "plan", f"The rationale cites no element that the dataset edits: {', '.join(names)}"
        )
    return elements


class SuppliedEditor:
    identity = "dataset"
    cacheable = True

    async def edit(self, case: Case, plan: EditPlan) -> Edit:
        return Edit(_change(case.image, _chosen(case, plan).edited, "edit"), "dataset")

    async def control(self, case: Case, plan: EditPlan, edit: Edit) -> Change:
        if (control := _chosen(case, plan).control) is None:
            raise NoControl("The dataset supplies no control")
        return _change(case.image, control, "control")


def _chosen(case: Case, plan: EditPlan) -> SuppliedEdit:
    return next(edit for edit in case.supplied if edit.element == plan.element)


def _change(image: Pixels, pixels: Pixels, role: str) -> Change:
    if pixels.shape != image.shape:
        sizes = " against ".join(f"{one.shape[1]}×{one.shape[0]}" for one in (pixels, image))
        raise NotCovered("edit", f"The dataset's {role} has another size than the image: {sizes}")
    differs = (pixels != image).any(axis=2)
    rows, columns = (np.flatnonzero(differs.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        raise NotCovered("edit", f"The dataset's {role} is the image itself")
    box = Box(left=columns[0], top=rows[0], right=columns[-1] + 1, bottom=rows[-1] + 1)
    return Change(pixels, (box,))
