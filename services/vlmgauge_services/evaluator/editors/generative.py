"""The editor for any edit: a diffusers pipeline, or an image-edit endpoint.

Such a model redraws every pixel. Only the parts that plainly changed are kept from its image.
"""

import asyncio
from collections.abc import Mapping

from vlmgauge.core.digests import digest_of
from vlmgauge.core.edits import EditorSpec, EditPlan
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1.editing_pb2 import EditImageRequest, EditImageResponse
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message
from vlmgauge_services.evaluator.editors import regions
from vlmgauge_services.evaluator.editors.editor import (
    CALL_SECONDS,
    Case,
    Change,
    Edit,
    NoControl,
    NotCovered,
    check_version,
)
from vlmgauge_services.evaluator.editors.locator import Locator
from vlmgauge_services.evaluator.editors.moods import mood_named
from vlmgauge_services.evaluator.judges.vlm import weights_identity
from vlmgauge_services.evaluator.peers.model import ModelPeer

_CONTEXT = 0.5
"""How much of its surroundings the model sees with a control's box, as a share of that box."""


class GenerativeEditor:
    def __init__(
        self,
        peer: ModelPeer,
        spec: EditorSpec,
        locator: Locator,
        pinned: EditImageResponse,
        prompts: Mapping[str, str],
    ) -> None:
        self._peer = peer
        self._spec = spec
        self._locator = locator
        self._pinned = pinned
        self._control_instruction = fill(prompt_text("edit_control", prompts))
        self.cacheable = spec.kind != "endpoint" or bool(pinned.model.revision)
        self.identity = (
            f"{spec.kind} {pinned.version} ({weights_identity(pinned.model)}, "
            f"options {digest_of(spec.options)[:8]}), {locator.identity}"
        )

    @classmethod
    async def open(
        cls, peer: ModelPeer, spec: EditorSpec, locator: Locator, prompts: Mapping[str, str]
    ) -> "GenerativeEditor":
        request = EditImageRequest(model=Instrument(name=spec.model), options=spec.options)
        return cls(peer, spec, locator, await peer.call("EditImage", request), prompts)

    async def edit(self, case: Case, plan: EditPlan) -> Edit:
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

    async def control(self, case: Case, plan: EditPlan, edit: Edit) -> Change:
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
        response = await self._peer.call("EditImage", request, timeout=CALL_SECONDS)
        check_version("the editor", self._pinned.version, response.version)
        return pixels_from_message(response.image)
