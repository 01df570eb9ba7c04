"""The kinds of editor.

`inpaint` finds an object with a detector or, failing that, a search by SigLIP, and outlines it with
SAM. The mask gets a margin of 2% of the image's longer side, and OpenCV's Telea method fills it. If
the judge still sees the element, the whole class is searched for once more. For a mood, the whole
image is darkened or brightened, turned grey or saturated, or tinted blue or orange.

Of a generative editor's image, only the parts that changed by 16 grey levels on a 32×32 grid are
pasted into the original. Its control is up to four boxes, each shown to the model as a crop.

Among a dataset's edits that name an `edited_element`, the planner chooses from those whose last
word is in the rationale. If none is cited, one that names no element is used, unconfirmed.
"""

import asyncio

import numpy as np

from vlmgauge.core.digests import digest_of
from vlmgauge.core.edits import EDITORS, EditPlan, Mask, box_around, editor, region_mask
from vlmgauge.core.pixels import Pixels, call_on_image
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1 import editing_pb2
from vlmgauge.v1.corruption_pb2 import EditRegionRequest as Request
from vlmgauge.v1.editing_pb2 import EditImageRequest, EditImageResponse
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message, to_message
from vlmgauge_services.evaluator.editors import masks, regions
from vlmgauge_services.evaluator.editors.editor import (
    CALL_SECONDS,
    Change,
    Edit,
    EditInput,
    Editor,
    NotCovered,
    SuppliedEdit,
    check_version,
)
from vlmgauge_services.evaluator.editors.locator import Location, Locator
from vlmgauge_services.evaluator.editors.masks import Inside
from vlmgauge_services.evaluator.editors.planner import Element, is_cited, mood_named
from vlmgauge_services.evaluator.editors.regions import NoControl
from vlmgauge_services.evaluator.judges.judge import in_plugin_thread
from vlmgauge_services.evaluator.judges.vlm import weights_identity

_MASKS_VERSION = "1"
"""Raise it when a change in masks.py, wholes.py or the retouching can change an edit."""


@editor("inpaint")
class InpaintingEditor(Editor):
    """The default: it inpaints an object away, or reverses a mood's light or colour."""

    async def load(self) -> str:
        self._locator = await Locator.open(self._model, self._spec, self.loads)
        response = await self._corruption.call("EditRegion", Request(), timeout=CALL_SECONDS)
        self._version = response.version
        return f"inpaint {self._version}, masks {_MASKS_VERSION}, {self._locator.identity}"

    async def edit(self, case: EditInput, plan: EditPlan) -> Edit:
        if plan.action == "modify" and (mood := mood_named(plan.element)):
            everything = np.ones(case.image.shape[:2], np.bool_)
            change = await self._apply(case.image, everything, mood.reversal)
            name = Request.Operation.Name(mood.reversal)
            return Edit(change, name.removeprefix("OPERATION_").lower())
        if plan.action != "remove":
            raise NotCovered(
                "edit", f"The edit needs a generative editor: {plan.action} {plan.element}"
            )
        if (found := await self._locator.find(case.image, plan.element)) is None:
            raise NotCovered("locate", f"The element was not found: {plan.element}")
        change = await self._remove_element(case, plan, found)
        return Edit(change, f"{self._spec.kind}, found by {found.found_by}", _unverified(found))

    async def retouch(self, case: EditInput, plan: EditPlan, edit: Edit) -> Edit | None:
        """Looks in the edited image for what is left: another instance, or a piece of this one."""
        if plan.action != "remove":
            return None
        found = await self._locator.find(edit.change.pixels, plan.element, whole_class=True)
        if found is None:
            return None
        change = await self._remove_element(case, plan, found, edit.change.mask)
        method = f"{edit.method} and again by {found.found_by}"
        return Edit(change, method, edit.unverified + _unverified(found))

    async def control(self, case: EditInput, plan: EditPlan, edit: Edit) -> Change:
        assert edit.change.mask is not None
        mask = await asyncio.to_thread(masks.place_control, edit.change.mask, case.seed)
        return await self._remove(case, mask)

    async def _remove_element(
        self, case: EditInput, plan: EditPlan, found: Location, earlier: Inside | None = None
    ) -> Change:
        mask = await asyncio.to_thread(masks.widened, found.mask)
        if earlier is not None:
            mask |= earlier
        if regions.fills(mask):
            raise NotCovered("edit", f"The element fills the image: {plan.element}")
        return await self._remove(case, mask)

    async def _remove(self, case: EditInput, mask: Inside) -> Change:
        return await self._apply(case.image, mask, Request.OPERATION_INPAINT)

    async def _apply(
        self, image: Pixels, mask: Inside, operation: "Request.Operation.ValueType"
    ) -> Change:
        region = await asyncio.to_thread(masks.boxes_around, mask)
        request = Request(
            image=pixels_to_message(image),
            region=[to_message(box, editing_pb2.Box) for box in region],
            mask=to_message(Mask.of(mask), editing_pb2.Mask),
            operation=operation,
            version=self._version,
        )
        response = await self._corruption.call("EditRegion", request, timeout=CALL_SECONDS)
        return Change(pixels_from_message(response.image), region, mask)


def _unverified(found: Location) -> tuple[Inside, ...]:
    """A detector outlines the class that was named. The search goes only by likeness."""
    return (found.mask,) if found.found_by == "search" else ()


class FunctionEditor(InpaintingEditor):
    """The default editor, with a plug-in's function to paint objects out."""

    async def load(self) -> str:
        self._function = EDITORS[self._spec.kind]
        return await super().load()

    async def control(self, case: EditInput, plan: EditPlan, edit: Edit) -> Change:
        control = await super().control(case, plan, edit)
        # The original image as a control would make any edit look decisive.
        if np.array_equal(control.pixels, case.image):
            raise NoControl("The editor left the control's place as it was")
        return control

    async def _remove(self, case: EditInput, mask: Inside) -> Change:
        return await in_plugin_thread(self._paint, case, mask)

    def _paint(self, case: EditInput, mask: Inside) -> Change:
        rng, kind = np.random.default_rng(case.seed), self._spec.kind
        painted = call_on_image(EDITORS, kind, self._function, case.image, mask.copy(), rng)
        pixels = np.where(mask[..., None], painted, case.image)
        return Change(pixels, masks.boxes_around(mask), mask)


_CONTEXT = 0.5
"""How much of its surroundings the model sees with a control's box, as a share of that box."""
_CLEARANCE = 0.1
"""How far a control stays from the element's box, as a share of that box."""


@editor("diffusers")
@editor("endpoint")
class GenerativeEditor(Editor):
    """Makes any edit, with a diffusers pipeline or an image-edit endpoint.

    Such a model redraws every pixel. Only the parts that plainly changed are kept from its image.
    """

    async def load(self) -> str:
        spec = self._spec
        self._locator = await Locator.open(self._model, spec, self.loads)
        request = EditImageRequest(model=Instrument(name=spec.model), options=spec.options)
        self._pinned: EditImageResponse = await self.loads.helpers("EditImage", request)
        self._control_instruction = fill(prompt_text("edit_control", self._prompts))
        self.cacheable = spec.kind != "endpoint" or bool(self._pinned.model.revision)
        return (
            f"{spec.kind} {self._pinned.version} ({weights_identity(self._pinned.model)}, "
            f"options {digest_of(spec.options)[:8]}), {self._locator.identity}"
        )

    async def edit(self, case: EditInput, plan: EditPlan) -> Edit:
        redrawn = await self._redraw(case.image, plan.instruction, case.seed)
        region = await asyncio.to_thread(regions.changed_region, case.image, redrawn)
        if not region:
            raise NotCovered("edit", "The editor left the image as it was")
        if mood_named(plan.element):
            # A mood is everywhere, and a part of it pasted in would look like a patch.
            return Edit(Change(redrawn, (regions.whole(case.image),)), self._spec.kind)
        # The judge would confirm that a blank or unrelated image lacks the element.
        if plan.action != "modify" and regions.fills(region_mask(region, *case.image.shape[:2])):
            raise NotCovered("edit", "The editor changed the whole image")
        pixels = await asyncio.to_thread(regions.pasted, case.image, redrawn, region)
        return Edit(Change(pixels, region), self._spec.kind)

    async def control(self, case: EditInput, plan: EditPlan, edit: Edit) -> Change:
        image, is_local = case.image, plan.action != "add" and not mood_named(plan.element)
        found = await self._locator.find(image, plan.element) if is_local else None
        element = [regions.grown(box, image, _CLEARANCE) for box in found.boxes] if found else []
        region = await asyncio.to_thread(
            regions.place_control, image, edit.change.region, element, case.seed
        )
        pixels = image
        for box in region:
            # An instruction cannot point at a place, so the model is shown that place alone.
            view = regions.grown(box, image, _CONTEXT)
            window = slice(view.top, view.bottom), slice(view.left, view.right)
            redrawn = image.copy()
            redrawn[window] = await self._redraw(
                image[window], self._control_instruction, case.seed
            )
            pixels = await asyncio.to_thread(regions.pasted, pixels, redrawn, [box])
        if not await asyncio.to_thread(regions.changed_region, image, pixels):
            raise NoControl("The editor left the control's place as it was")
        return Change(pixels, region)

    async def _redraw(self, image: Pixels, instruction: str, seed: int) -> Pixels:
        request = EditImageRequest(
            model=self._pinned.model,
            image=pixels_to_message(image),
            instruction=instruction,
            seed=seed,
            options=self._spec.options,
        )
        response = await self._model.call("EditImage", request, timeout=CALL_SECONDS)
        check_version("the editor", self._pinned.version, response.version)
        return pixels_from_message(response.image)


UNNAMED = EditPlan(element="", action="modify")
"""The plan of an edit that names no element, which no judge can choose or confirm."""


def supplied_elements(case: EditInput, cited: list[Element]) -> list[Element]:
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


@editor("dataset")
class SuppliedEditor(Editor):
    """Takes the edited images that a dataset supplies."""

    async def load(self) -> str:
        return "dataset"

    async def edit(self, case: EditInput, plan: EditPlan) -> Edit:
        return Edit(_change(case.image, _chosen(case, plan).edited, "edit"), "dataset")

    async def control(self, case: EditInput, plan: EditPlan, edit: Edit) -> Change:
        if (control := _chosen(case, plan).control) is None:
            raise NoControl("The dataset supplies no control")
        return _change(case.image, control, "control")


def _chosen(case: EditInput, plan: EditPlan) -> SuppliedEdit:
    return next(edit for edit in case.supplied if edit.element == plan.element)


def _change(image: Pixels, pixels: Pixels, role: str) -> Change:
    if pixels.shape != image.shape:
        sizes = " against ".join(f"{one.shape[1]}×{one.shape[0]}" for one in (pixels, image))
        raise NotCovered("edit", f"The dataset's {role} has another size than the image: {sizes}")
    differs = (pixels != image).any(axis=2)
    if not differs.any():
        raise NotCovered("edit", f"The dataset's {role} is the image itself")
    return Change(pixels, (box_around(differs),))
