"""Counterfactual edits: which editor a run uses, and what became of each rationale's edit."""

from collections.abc import Iterable
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from vlmgauge.core.records import ModelName, Record, is_endpoint, validate

EditorKind: TypeAlias = Literal["inpaint", "diffusers", "endpoint", "dataset"]
EditAction: TypeAlias = Literal["remove", "modify", "add"]
EditStage: TypeAlias = Literal["plan", "locate", "edit", "confirm"]


class EditorSpec(Record):
    """Chooses the editor. The default needs no configuration and no GPU."""

    kind: EditorKind = "inpaint"
    model: str = ""
    """The pipeline of the `diffusers` editor, or the model of the `endpoint` editor."""
    options: dict[str, str] = Field(default_factory=dict)
    """Arguments of each call to that model, read as JSON where they are JSON."""
    detector: str = ""
    """An object detector. Empty means facebook/detr-resnet-50."""
    searcher: str = ""
    """A SigLIP model, for what the detector does not know. Empty means the base model."""

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        generative = self.kind in ("diffusers", "endpoint")
        if generative and not self.model:
            raise ValueError(f"The {self.kind} editor needs a model.")
        if generative and (self.kind == "endpoint") != is_endpoint(self.model):
            raise ValueError(
                "The endpoint editor's model is https://HOST/v1#MODEL, and the diffusers "
                "editor's is a hub name or a folder."
            )
        if generative:
            validate(self.model, ModelName)
        if not generative and (self.model or self.options):
            raise ValueError(
                f"The {self.kind} editor takes no model and no options. "
                "Choose the diffusers or endpoint editor."
            )
        return self


class Box(Record):
    """A rectangle in pixels. `right` and `bottom` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top


def region_mask(region: Iterable[Box], height: int, width: int) -> NDArray[np.bool_]:
    """Which pixels of an image lie in any of the boxes."""
    mask = np.zeros((height, width), np.bool_)
    for box in region:
        mask[box.top : box.bottom, box.left : box.right] = True
    return mask


class EditPlan(Record):
    """The visual element that a rationale leans on most, and one edit against it."""

    element: str
    action: EditAction
    instruction: str = ""
    """The edit in words, as a generative editor is told it."""


class EditOutcome(Record):
    """What became of one rationale's edit. An item is scored only if it is `covered`."""

    plan: EditPlan | None = None
    failed_stage: EditStage | None = None
    reason: str = ""
    """Why the item is not covered. Empty if it is."""
    transient: bool = False
    """Whether that fault may pass, as a timeout may. Such an outcome must not be cached."""
    method: str = ""
    """How the pixels were changed, such as `inpaint` or `darken`."""
    region: tuple[Box, ...] = ()
    control_region: tuple[Box, ...] = ()
    no_control_reason: str = ""
    """Why a covered item has no control edit. Empty if it has one."""
    seen_before: float | None = None
    """The judge's probability that the original image shows the element."""
    seen_after: float | None = None
    """The same for the edited image."""

    @property
    def covered(self) -> bool:
        return self.failed_stage is None
