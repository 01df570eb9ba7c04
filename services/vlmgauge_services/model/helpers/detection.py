"""Finds things in an image: with an object detector, or any named thing with one pass of SigLIP.

SigLIP pools an image's patches into one vector. Pooling each patch alone gives a coarse map, in
which a patch belongs to the thing if it matches its name better than any common background.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from torch.nn.functional import normalize

from vlmgauge.core.errors import ModelError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.helpers.networks import LOCAL, Embedder, load_network

_LEAST_SCORE = 0.6
# Under DETR's usual 800 and 1333, for less than half the work.
_SHORT_SIDE, _LONG_SIDE, _LEAST_SIDE = 512, 853, 32
_OTHER_NAMES = {
    "person": "(?:wo)?m[ae]n|people|child(?:ren)?|lad(?:y|ie)|bab(?:y|ie)|boy|girl|kid|guy|adult"
    "|player|soldier|rider|cyclist|skier|surfer|skateboarder|snowboarder|pedestrian|worker",
    "airplane": "plane|aeroplane|aircraft|jet",
    "bicycle": "bike",
    "boat": "ferr(?:y|ie)|ship|sailboat|yacht|canoe|kayak",
    "car": "cab|taxi|sedan|suv",
    "cat": "kitten|housecat",
    "couch": "sofa",
    "cow": "cattle",
    "dog": "pupp(?:y|ie)",
    "laptop": "computer",
    "motorcycle": "motorbike",
    "refrigerator": "fridge",
    "tv": "television|monitor|computer",
}
"""Patterns for everyday names of COCO's classes."""
_SAYS_NOTHING = re.compile(r"an?|the|some|several|many|people|two|three|four|five|six|\d+")


class Extent(NamedTuple):
    """A rectangle, in shares of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


class Detection(NamedTuple):
    label: str
    extent: Extent


@dataclass(frozen=True)
class Detector:
    network: Any
    processor: Any
    device: torch.device

    def detect(self, image: Pixels) -> list[Detection]:
        picture = Image.fromarray(image)
        scale = min(_SHORT_SIDE / min(picture.size), _LONG_SIDE / max(picture.size))
        width, height = (max(round(side * scale), _LEAST_SIDE) for side in picture.size)
        inputs = self.processor(
            images=picture.resize((width, height)), do_resize=False, return_tensors="pt"
        )
        (found,) = self.processor.post_process_object_detection(
            self.network(**inputs.to(self.device)), threshold=_LEAST_SCORE, target_sizes=[(1, 1)]
        )
        boxes = found["boxes"].clamp(0, 1).tolist()
        return [
            Detection(self.network.config.id2label[label], Extent(*box))
            for label, box in zip(found["labels"].tolist(), boxes, strict=True)
        ]


def load_detector(folder: Path, device: torch.device) -> Detector:
    network = load_network(transformers.AutoModelForObjectDetection, folder, device)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **LOCAL)
    return Detector(network, processor, device)


def names_class(element: str, label: str) -> bool:
    """By the last word: "a phone" names cell phones, and "a bus stop" does not name buses."""
    words, wanted = re.findall(r"\w+", element.lower()), label.lower().split()
    if not words or not wanted:
        return False
    names = "|".join(filter(None, [re.escape(wanted[-1]), _OTHER_NAMES.get(label.lower())]))
    return bool(re.fullmatch(f"(?:{names})(?:e?s)?", words[-1]))


def says_more(element: str, label: str) -> bool:
    """Whether it could mean only some of the class: "a woman" or "a red bus", but not "buses"."""
    own = {word + end for word in label.lower().split() for end in ("", "s", "es")}
    words = set(re.findall(r"\w+", element.lower())) - own
    return not all(map(_SAYS_NOTHING.fullmatch, words))


_BACKGROUNDS = (
    *("something", "a wall", "the floor", "the sky", "the ground", "a person", "a table"),
    *("a building", "trees", "water", "a blurry background"),
)
_LEAST_SIMILARITY = 0.04
"""What the best patch of a region needs. Beating the backgrounds alone is too easy."""
_LEAST_SHARE_OF_BEST = 0.3
_OVERHANG = np.array([-0.25, -0.25, 0.25, 0.25])
"""In patches. One that holds only the edge of a thing does not match."""
_MOSTLY = 0.6

_background_vectors: WeakKeyDictionary[Any, torch.Tensor] = WeakKeyDictionary()


def check_searcher(embedder: Embedder) -> None:
    if (kind := embedder.network.config.model_type) != "siglip":
        raise ModelError(f"The searcher must be a SigLIP model, and this one is {kind}.")


def search(
    embedder: Embedder, image: Pixels, element: str, objects: Sequence[Extent]
) -> list[Extent]:
    """The regions that match, and those of a detector's `objects` that lie mostly in them."""
    similarity, share = patch_maps(embedder, image, element)
    matching = np.zeros_like(share, np.bool_)
    for window in matching_windows(similarity, share):
        matching[window] = True
    regions = matching_extents(similarity, share)
    # The map marks a thing's most telling part, and a detector knows where the rest of it ends.
    return regions + [extent for extent in objects if _share_within(matching, extent) > _MOSTLY]


def matching_extents(similarity: NDArray[Any], share: NDArray[Any]) -> list[Extent]:
    corners = (
        np.array([columns.start, rows.start, columns.stop, rows.stop]) + _OVERHANG
        for rows, columns in matching_windows(similarity, share)
    )
    return [Extent(*(edges / len(share)).clip(0, 1).tolist()) for edges in corners]


def matching_windows(similarity: NDArray[Any], share: NDArray[Any]) -> list[tuple[slice, slice]]:
    """The rectangles in which matching patches most outweigh the rest, the strongest first.

    Connected patches would not do: SigLIP scatters an image's main subject over its background.
    """
    gains = share - 0.5
    windows: list[tuple[slice, slice]] = []
    least = 0.0
    while True:
        window, gain = _best_window(gains)
        if gain <= least:
            return [one for one in windows if similarity[one].max() >= _LEAST_SIMILARITY]
        least = max(least, _LEAST_SHARE_OF_BEST * gain)
        windows.append(window)
        gains[window] = -1


def _best_window(gains: NDArray[Any]) -> tuple[tuple[slice, slice], float]:
    sums = np.pad(gains.cumsum(0, np.float64).cumsum(1), ((1, 0), (1, 0)))
    bands = sums[None] - sums[:, None]
    totals = bands[..., None, :] - bands[..., None]
    ordered = np.triu(np.ones(sums.shape, np.bool_), 1)
    totals[~(ordered[..., None, None] & ordered)] = -np.inf
    top, bottom, left, right = map(int, np.unravel_index(totals.argmax(), totals.shape))
    return (slice(top, bottom), slice(left, right)), float(totals.max())


def patch_maps(
    embedder: Embedder, image: Pixels, element: str, rivals: Sequence[str] = (), least_side: int = 0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each patch, its similarity to the element, and the element's share among the rivals.

    Common backgrounds are always rivals. The image is read at `least_side` pixels or more.
    """
    if embedder.network not in _background_vectors:
        _background_vectors[embedder.network] = captions(embedder, _BACKGROUNDS)
    is_rival = [_head(name) != _head(element) for name in _BACKGROUNDS]
    backgrounds = _background_vectors[embedder.network][is_rival]
    others = [name for name in rivals if name not in _BACKGROUNDS]
    texts = torch.cat([captions(embedder, [element, *others]), backgrounds])
    tower = embedder.network.vision_model
    size = max(least_side, tower.config.image_size)
    inputs = embedder.image_processor(
        images=[Image.fromarray(image)], size={"height": size, "width": size}, return_tensors="pt"
    )
    (patches,) = tower(
        **inputs.to(embedder.device), interpolate_pos_encoding=True
    ).last_hidden_state
    similarities = normalize(tower.head(patches[:, None]), dim=-1) @ texts.T
    shares = (similarities * embedder.network.logit_scale.exp()).softmax(-1)
    side = math.isqrt(len(patches))
    return (
        similarities[:, 0].reshape(side, side).cpu().numpy(),
        shares[:, 0].reshape(side, side).cpu().numpy(),
    )


def captions(embedder: Embedder, names: Sequence[str]) -> torch.Tensor:
    return embedder.texts([f"a photo of {name.lower()}." for name in names])


def _head(phrase: str) -> str:
    return phrase.lower().rpartition(" ")[2].removesuffix("s")


def _share_within(patches: NDArray[np.bool_], extent: Extent) -> float:
    side = len(patches)
    left, top = (min(int(edge * side), side - 1) for edge in extent[:2])
    right, bottom = (int(edge * side) + 1 for edge in extent[2:])
    return float(patches[top:bottom, left:right].mean())
