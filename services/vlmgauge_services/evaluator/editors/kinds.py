"""The kinds of editor."""

import asyncio

import numpy as np

from vlmgauge.core.digests import digest_of
from vlmgauge.core.edits import EDITORS, Box, EditPlan, editor, region_mask
from vlmgauge.core.pixels import Pixels, call_on_image
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1 import editing_pb2
from vlmgauge.v1.corruption_pb2 import EditRegionRequest as Request
from vlmgauge.v1.editing_pb2 import EditImageRequest, EditImageResponse
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message, to_message
from vlmgauge_services.evaluator.editors import regions
from vlmgauge_services.evaluator.editors.editor import (
    CALL_SECONDS,
    Change,
    Edit,
    EditInput,
    Editor,
    Locator,
    NotCovered,
    SuppliedEdit,
    check_version,
)
from vlmgauge_services.evaluator.editors.planner import Element, is_cited, mood_named
from vlmgauge_services.evaluator.editors.regions import NoControl
from vlmgauge_services.evaluator.judges.judge import in_plugin_thread
from vlmgauge_services.evaluator.judges.vlm import weights_identity


@editor("inpaint")
class InpaintingEditor(Editor):
    """The default: it inpaints an object away, or reverses a mood's light or colour."""

    async def load(self) -> str:
        self._locator = await Locator.open(self._model, self._spec)
        response = await self._corruption.call("EditRegion", Request(), timeout=CALL_SECONDS)
        self._version = response.version
        return f"inpaint {self._version}, {self._locator.identity}"

    async def edit(self, case: EditInput, plan: EditPlan) -> Edit:
        if plan.action == "modify" and (mood := mood_named(plan.element)):
            change = await self._apply(case.image, (regions.whole(case.image),), mood.reversal)
            name = Request.Operation.Name(mood.reversal)
            return Edit(change, name.removeprefix("OPERATION_").lower())
        if plan.action != "remove":
            raise NotCovered(
                "edit", f"The edit needs a generative editor: {plan.action} {plan.element}"
            )
        region, found_by = await self._locator.find(case.image, plan.element)
        if not region:
            raise NotCovered("locate", f"The element was not found: {plan.element}")
        if await asyncio.to_thread(regions.fills, case.image, region):
            raise NotCovered("edit", f"The element fills the image: {plan.element}")
        return Edit(await self._remove(case, region), f"{self._spec.kind}, found by {found_by}")

    async def control(self, case: EditInput, plan: EditPlan, edit: Edit) -> Change:
        region = await asyncio.to_thread(
            regions.place_control, case.image, edit.change.region, (), case.seed
        )
        return await self._remove(case, region)

    async def _remove(self, case: EditInput, region: tuple[Box, ...]) -> Change:
        return await self._apply(case.image, region, Request.OPERATION_INPAINT)

    async def _apply(
        self, image: Pixels, region: tuple[Box, ...], operation: "Request.Operation.ValueType"
    ) -> Change:
        request = Request(
            image=pixels_to_message(image),
            region=[to_message(box, editing_pb2.Box) for box in region],
            operation=operation,
            version=self._version,
        )
        response = await self._corruption.call("EditRegion", request, timeout=CALL_SECONDS)
        return Change(pixels_from_message(response.image), region)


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

    async def _remove(self, case: EditInput, region: tuple[Box, ...]) -> Change:
        return Change(await in_plugin_thread(self._paint, case, region), region)

    def _paint(self, case: EditInput, region: tuple[Box, ...]) -> Pixels:
        mask, rng = region_mask(region, *case.image.shape[:2]), np.random.default_rng(case.seed)
        painted = call_on_image(EDITORS, self._spec.kind, self._function, case.image, mask, rng)
        return regions.pasted(case.image, painted, region)


_CONTEXT = 0.5
"""How much of its surroundings the model sees with a control's box, as a share of that box."""


@editor("diffusers")
@editor("endpoint")
class GenerativeEditor(Editor):
    """Makes any edit, with a diffusers pipeline or an image-edit endpoint.

    Such a model redraws every pixel. Only the parts that plainly changed are kept from its image.
    """

    async def load(self) -> str:
        spec = self._spec
        self._locator = await Locator.open(self._model, spec)
        request = EditImageRequest(model=Instrument(name=spec.model), options=spec.options)
        self._pinned: EditImageResponse = await self._model.call("EditImage", request)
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
        if plan.action != "modify" and await asyncio.to_thread(regions.fills, case.image, region):
            raise NotCovered("edit", "The editor changed the whole image")
        pixels = await asyncio.to_thread(regions.pasted, case.image, redrawn, region)
        return Edit(Change(pixels, region), self._spec.kind)

    async def control(self, case: EditInput, plan: EditPlan, edit: Edit) -> Change:
        image, is_local = case.image, plan.action != "add" and not mood_named(plan.element)
        element = (await self._locator.find(image, plan.element)).region if is_local else ()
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
    rows, columns = (np.flatnonzero(differs.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        raise NotCovered("edit", f"The dataset's {role} is the image itself")
    box = Box(left=columns[0], top=rows[0], right=columns[-1] + 1, bottom=rows[-1] + 1)
    return Change(pixels, (box,))
