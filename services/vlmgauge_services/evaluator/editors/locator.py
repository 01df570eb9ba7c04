"""Asks the model service where an element is."""

from typing import NamedTuple

from vlmgauge.core.edits import Box, EditorSpec
from vlmgauge.core.pixels import Pixels
from vlmgauge.v1.editing_pb2 import LocateRequest, LocateResponse
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import from_message, pixels_to_message
from vlmgauge_services.evaluator.editors.editor import CALL_SECONDS, at_stage, check_version
from vlmgauge_services.evaluator.editors.regions import grown
from vlmgauge_services.evaluator.judges.vlm import weights_identity
from vlmgauge_services.evaluator.peers.model import ModelPeer

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_SEARCHER = "google/siglip-base-patch16-224"

# A sliver of the element that is left at the edge would be smeared across the whole fill.
_MARGIN_OF_BOX, _MARGIN_OF_IMAGE = 0.04, 0.02


class Location(NamedTuple):
    region: tuple[Box, ...]
    found_by: str


class Locator:
    def __init__(self, peer: ModelPeer, pinned: LocateResponse) -> None:
        self._peer = peer
        self._pinned = pinned
        models = ", ".join(map(weights_identity, (pinned.detector, pinned.searcher)))
        self.identity = f"locator {pinned.version} ({models})"

    @classmethod
    async def open(cls, peer: ModelPeer, spec: EditorSpec) -> "Locator":
        request = LocateRequest(
            detector=Instrument(name=spec.detector or DEFAULT_DETECTOR),
            searcher=Instrument(name=spec.searcher or DEFAULT_SEARCHER),
        )
        return cls(peer, await peer.call("Locate", request))

    async def find(self, image: Pixels, element: str) -> Location:
        """Every instance, with a margin. The region is empty if there is none."""
        request = LocateRequest(
            detector=self._pinned.detector,
            searcher=self._pinned.searcher,
            image=pixels_to_message(image),
            element=element,
        )
        with at_stage("locate"):
            found: LocateResponse = await self._peer.call("Locate", request, timeout=CALL_SECONDS)
        check_version("the locator", self._pinned.version, found.version)
        boxes = (from_message(box, Box) for box in found.boxes)
        region = tuple(grown(box, image, _MARGIN_OF_BOX, _MARGIN_OF_IMAGE) for box in boxes)
        return Location(region, found.found_by)
