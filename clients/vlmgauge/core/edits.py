"""Counterfactual edits: which editor a run uses, and what became of each rationale's edit."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from vlmgauge.core.options import Option
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import ModelName, Record, is_endpoint, validate
from vlmgauge.core.registry import Registry

EditorKind: TypeAlias = str
EditAction: TypeAlias = Literal["remove", "modify", "add"]
EditStage: TypeAlias = Literal["plan", "locate", "edit", "confirm"]

BUILT_IN_EDITORS = ("inpaint", "diffusers", "endpoint", "dataset")
EDITORS: Registry[Callable[..., Any]] = Registry("editor", in_services=BUILT_IN_EDITORS)

_Editor = TypeVar("_Editor", bound=Callable[..., Any])


def editor(name: str, *, version: int | str = 1) -> Callable[[_Editor], _Editor]:
    """Add an editor for sensitivity: a function `(image, mask, rng)` that removes an object.

    vlmgauge finds the object that a rationale leans on, and calls the function twice: once with
    that object's outline masked, and once with another place of the same area masked, as a control.
    If the judge still sees the object, a further call masks what is left of it too. Light and
    colour are reversed as by the `inpaint` editor, without the function.

    `image` is your own copy of an H×W×3 uint8 RGB array, and `mask` an H×W bool array that is true
    where to paint. Return an array like `image`: only its masked pixels are kept. Take all
    randomness from the NumPy Generator `rng`. Several threads may call the function at once.

    Args:
        name: What `--editor` calls it.
        version: Raise it when something outside the source changes, such as a model that the
            function loads. An edit to the source is noticed without that.

    Examples:
        >>> @vlmgauge.editor("mean_fill")
        ... def mean_fill(image, mask, rng):
        ...     image[mask] = image[~mask].mean(axis=0)
        ...     return image
    """

    def register(code: _Editor) -> _Editor:
        EDITORS.register(name, code, version=version, code=code)
        return code

    return register


class EditorSpec(Record):
    """Chooses the editor. The default needs no configuration and no GPU."""

    kind: Annotated[
        EditorKind, Option(f"{', '.join(BUILT_IN_EDITORS)} or a plug-in's.", "NAME", "--editor")
    ] = "inpaint"
    model: Annotated[
        str, Option("The diffusers or endpoint editor's model.", "M", form="model")
    ] = ""
    options: Annotated[
        dict[str, str],
        Option("An argument of each call to it, as JSON or text.", "KEY=VALUE", "--editor-option"),
    ] = Field(default_factory=dict)
    detector: Annotated[
        str, Option("Locates objects.", "M", form="model", default="facebook/detr-resnet-50")
    ] = ""
    searcher: Annotated[
        str,
        Option(
            "A SigLIP model, which locates the rest.", "M", form="model", default="the base one"
        ),
    ] = ""
    segmenter: Annotated[
        str,
        Option("A SAM model, which outlines them.", "M", form="model", default="the base one"),
    ] = ""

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

    def check(self) -> None:
        """Refuse an editor that is not loaded. This is for new runs: a stored one may name any."""
        EDITORS.check(self.kind)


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


def box_around(inside: NDArray[np.bool_]) -> Box:
    """The smallest that holds every true pixel. There must be one."""
    rows, columns = (np.flatnonzero(inside.any(axis=axis)).tolist() for axis in (1, 0))
    return Box(left=columns[0], top=rows[0], right=columns[-1] + 1, bottom=rows[-1] + 1)


_GREY, _CUT_OUT_SIDE = 128, 384


def cut_out(image: Pixels, inside: NDArray[np.bool_]) -> Pixels:
    """Those pixels alone, in the middle of a grey square, for a model to say what they are."""
    box = box_around(inside)
    window = slice(box.top, box.bottom), slice(box.left, box.right)
    alone = Image.fromarray(np.where(inside[window][..., None], image[window], np.uint8(_GREY)))
    scale = 0.85 * _CUT_OUT_SIDE / max(alone.size)
    width, height = (max(round(side * scale), 1) for side in alone.size)
    square = Image.new("RGB", (_CUT_OUT_SIDE, _CUT_OUT_SIDE), (_GREY,) * 3)
    corner = (_CUT_OUT_SIDE - width) // 2, (_CUT_OUT_SIDE - height) // 2
    square.paste(alone.resize((width, height)), corner)
    return np.asarray(square)


_MOST_MASK_PIXELS = 2**28
"""A few bytes in a file could otherwise ask for an array of any size."""


class Mask(Record):
    """Some of an image's pixels, as run lengths."""

    width: PositiveInt
    height: PositiveInt
    runs: tuple[NonNegativeInt, ...] = Field(repr=False)
    """Row after row, how many pixels lie outside the mask, then inside it, and so on in turn."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        pixels, size = self.width * self.height, f"{self.width}×{self.height}"
        if pixels > _MOST_MASK_PIXELS:
            raise ValueError(f"A mask of {size} has more than {_MOST_MASK_PIXELS} pixels.")
        if sum(self.runs) != pixels:
            raise ValueError(f"The runs of a mask of {size} add up to {sum(self.runs)} pixels.")
        return self

    @classmethod
    def of(cls, inside: NDArray[np.bool_]) -> Self:
        """The mask of the pixels at which an H×W array is true."""
        height, width = inside.shape
        changes = np.flatnonzero(np.diff(inside.astype(np.bool_).ravel(), prepend=False))
        runs = np.diff(changes, prepend=0, append=inside.size)
        return cls(width=width, height=height, runs=runs.tolist())

    def array(self) -> NDArray[np.bool_]:
        """An H×W array that is true inside the mask."""
        is_inside = np.arange(len(self.runs)) % 2 == 1
        return np.repeat(is_inside, self.runs).reshape(self.height, self.width)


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
    mask: Mask | None = None
    """The pixels that the edit could change, all within `region`. None for a whole image's mood."""
    control_mask: Mask | None = None
    """The same for the control."""
    passed_over: tuple[str, ...] = ()
    """For each element that the planner ranked above this one, why it could not be edited."""

    @property
    def covered(self) -> bool:
        return self.failed_stage is None
