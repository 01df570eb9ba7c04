"""The default editor: it inpaints an object away, or reverses a mood's light or colour."""

import asyncio

from vlmgauge.core.edits import Box, EditPlan
from vlmgauge.core.pixels import Pixels
from vlmgauge.v1 import editing_pb2
from vlmgauge.v1.corruption_pb2 import EditRegionRequest as Request
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message, to_message
from vlmgauge_services.evaluator.editors.editor import CALL_SECONDS, Case, Change, Edit, NotCovered
from vlmgauge_services.evaluator.editors.locator import Locator
from vlmgauge_services.evaluator.editors.moods import mood_named
from vlmgauge_services.evaluator.editors.regions import fills, place_control, whole
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer


class InpaintingEditor:
    cacheable = True

    def __init__(self, peer: CorruptionPeer, locator: Locator, version: str) -> None:
        self._peer = peer
        self._locator = locator
        self._version = version
        self.identity = f"inpaint {version}, {locator.identity}"

    @classmethod
    async def open(cls, peer: CorruptionPeer, locator: Locator) -> "InpaintingEditor":
        response = await peer.call("EditRegion", Request(), timeout=CALL_SECONDS)
        return cls(peer, locator, response.version)

    async def edit(self, case: Case, plan: EditPlan) -> Edit:
        if plan.action == "modify" and (mood := mood_named(plan.element)):
            change = await self._apply(case.image, (whole(case.image),), mood.reversal)
            name = Request.Operation.Name(mood.reversal)
            return Edit(change, name.removeprefix("OPERATION_").lower())
        if plan.action != "remove":
            raise NotCovered(
                "edit", f"The edit needs a generative editor: {plan.action} {plan.element}"
            )
        region, found_by = await self._locator.find(case.image, plan.element)
        if not region:
            raise NotCovered("locate", f"The element was not found: {plan.element}")
        if await asyncio.to_thread(fills, case.image, region):
            raise NotCovered("edit", f"The element fills the image: {plan.element}")
        change = await self._apply(case.image, region, Request.OPERATION_INPAINT)
        return Edit(change, f"inpaint, found by {found_by}")

    async def control(self, case: Case, plan: EditPlan, edit: Edit) -> Change:
        region = await asyncio.to_thread(
            place_control, case.image, edit.change.region, (), case.seed
        )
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
        response = await self._peer.call("EditRegion", request, timeout=CALL_SECONDS)
        return Change(pixels_from_message(response.image), region)
