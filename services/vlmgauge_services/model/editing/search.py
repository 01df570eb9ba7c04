"""Finds any named thing with one pass of SigLIP.

SigLIP pools an image's patches into one vector. Pooling each patch alone gives a coarse map, in
which a patch belongs to the thing if it matches its name better than any common background.
"""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch.nn.functional import normalize

from vlmgauge.errors import ModelError
from vlmgauge.pixels import Pixels
from vlmgauge_services.model.editing.detection import Extent
from vlmgauge_services.model.instruments.embedding import Embedder

_BACKGROUNDS = (
    *("something", "a wall", "the floor", "the sky", "the ground", "a person", "a table"),
    *("a building", "trees", "water", "a blurry background"),
)
_LEAST_SIMILARITY = 0.05
"""What the best patch of a region needs. Beating the backgrounds alone is too easy."""
_LEAST_SHARE_OF_BEST = 0.3

_background_vectors: WeakKeyDictionary[Any, torch.Tensor] = WeakKeyDictionary()


def check_searcher(embedder: Embedder) -> None:
    if (kind := embedder.network.config.model_type) != "siglip":
        raise ModelError(f"The searcher must be a SigLIP model, and this one is {kind}.")


def search(
    embedder: Embedder, image: Pixels, element: str, objects: Sequence[Extent]
) -> list[Extent]:
    """The regions that match, and those of a detector's `objects` that lie mostly in them."""
    similarity, share = _maps(embedder, image, element)
    matching = regions_of(similarity, share)
    side = len(matching)
    parts, _ = ndimage.label(matching, np.ones((3, 3)))
    regions = [
        Extent(columns.start / side, rows.start / side, columns.stop / side, rows.stop / side)
        for rows, columns in ndimage.find_objects(parts)
    ]
    # The map marks a thing's most telling part, and a detector knows where the rest of it ends.
    return regions + [extent for extent in objects if _share_within(matching, extent) > 0.5]


def regions_of(similarity: NDArray[Any], share: NDArray[Any]) -> NDArray[np.bool_]:
    """The patches of the strongest connected regions. Stray patches are dropped."""
    parts, count = ndimage.label(share > 0.5, np.ones((3, 3)))
    strengths = {
        part: float(similarity[parts == part].clip(0).sum())
        for part in range(1, count + 1)
        if similarity[parts == part].max() >= _LEAST_SIMILARITY
    }
    least = _LEAST_SHARE_OF_BEST * max(strengths.values(), default=0)
    return np.isin(parts, [part for part, strength in strengths.items() if strength >= least])


def _maps(embedder: Embedder, image: Pixels, element: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each patch, its similarity to the element, and the element's share among the rivals."""
    if embedder.network not in _background_vectors:
        _background_vectors[embedder.network] = _captions(embedder, _BACKGROUNDS)
    is_rival = [_head(name) != _head(element) for name in _BACKGROUNDS]
    rivals = _background_vectors[embedder.network][is_rival]
    texts = torch.cat([_captions(embedder, [element]), rivals])
    inputs = embedder.image_processor(images=[Image.fromarray(image)], return_tensors="pt")
    tower = embedder.network.vision_model
    (patches,) = tower(**inputs.to(embedder.device)).last_hidden_state
    similarities = normalize(tower.head(patches[:, None]), dim=-1) @ texts.T
    shares = (similarities * embedder.network.logit_scale.exp()).softmax(-1)
    side = math.isqrt(len(patches))
    return (
        similarities[:, 0].reshape(side, side).cpu().numpy(),
        shares[:, 0].reshape(side, side).cpu().numpy(),
    )


def _captions(embedder: Embedder, names: Sequence[str]) -> torch.Tensor:
    return embedder.texts([f"a photo of {name.lower()}." for name in names])


def _head(phrase: str) -> str:
    return phrase.lower().rpartition(" ")[2].removesuffix("s")


def _share_within(patches: NDArray[np.bool_], extent: Extent) -> float:
    side = len(patches)
    left, top = (min(int(edge * side), side - 1) for edge in extent[:2])
    right, bottom = (int(edge * side) + 1 for edge in extent[2:])
    return float(patches[top:bottom, left:right].mean())
