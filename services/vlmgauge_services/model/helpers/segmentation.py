"""Outlines what lies in a box or under a point, with Segment Anything (SAM)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import transformers
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch.nn.functional import interpolate

from vlmgauge.core.errors import ModelError
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge_services.model.helpers.networks import LOCAL, load_network

Outlines: TypeAlias = NDArray[np.float32]
"""N coarse maps of the whole image. Each is positive inside its thing, and negative outside."""

_SIDE = 448
"""SAM was trained at 1024 pixels. This is two of its attention windows, and a ninth of the work."""
_KEPT_IMAGES = 32
_PROMPTS_AT_ONCE = 16


@dataclass(frozen=True)
class Segmenter:
    network: Any
    processor: Any
    device: torch.device
    _embeddings: LRUCache[str, torch.Tensor] = field(default_factory=lambda: LRUCache(_KEPT_IMAGES))

    def in_boxes(self, image: Pixels, boxes: ArrayLike) -> Outlines:
        """One for each left, top, right and bottom, given as shares of the image's sides."""
        corners = np.reshape(boxes, (-1, 4)) * np.tile(_scaled_size(image), 2)
        outlines, _ = self._outline(image, "input_boxes", corners, several=False)
        return outlines

    def at_points(self, image: Pixels, points: ArrayLike) -> tuple[Outlines, NDArray[np.float32]]:
        """Three for each x and y, from a detail to a whole thing, and how good SAM thinks each."""
        places = np.reshape(points, (-1, 1, 2)) * _scaled_size(image)
        return self._outline(image, "input_points", places, several=True)

    def _outline(
        self, image: Pixels, kind: str, prompts: NDArray[Any], *, several: bool
    ) -> tuple[Outlines, NDArray[np.float32]]:
        embedding = self._embedding(image)
        batches = torch.tensor(prompts, dtype=torch.float32, device=self.device)
        outputs = [
            self.network(
                image_embeddings=embedding, multimask_output=several, **{kind: batch[None]}
            )
            for batch in torch.split(batches, _PROMPTS_AT_ONCE)
        ]
        maps = torch.cat([output.pred_masks.flatten(0, 2) for output in outputs])
        quality = torch.cat([output.iou_scores.flatten() for output in outputs])
        # The rest of each map is the padding that made the image square.
        width, height = (
            max(round(side * maps.shape[1] / _SIDE), 1) for side in _scaled_size(image)
        )
        return maps[:, :height, :width].cpu().numpy(), quality.cpu().numpy()

    def _embedding(self, image: Pixels) -> torch.Tensor:
        """The slow part. One image comes again with each condition's rationale."""
        if (key := pixel_digest(image)) not in self._embeddings:
            inputs = self.processor(
                images=Image.fromarray(image).resize(_scaled_size(image)),
                do_resize=False,
                pad_size={"height": _SIDE, "width": _SIDE},
                return_tensors="pt",
            )
            pixels = inputs["pixel_values"].to(self.device)
            self._embeddings[key] = self.network.get_image_embeddings(pixels)
        return self._embeddings[key]


def _scaled_size(image: Pixels) -> tuple[int, int]:
    height, width = image.shape[:2]
    scale = _SIDE / max(height, width)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def load_segmenter(folder: Path, device: torch.device) -> Segmenter:
    if (kind := transformers.AutoConfig.from_pretrained(folder, **LOCAL).model_type) != "sam":
        raise ModelError(f"The segmenter must be a SAM model, and this one is {kind}.")
    network = load_network(transformers.SamModel, folder, device)
    _shrink_input(network)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **LOCAL)
    return Segmenter(network, processor, device)


def _shrink_input(network: Any) -> None:
    """transformers has no option for this, so each part that knows the size is told."""
    encoder, patches = network.vision_encoder, _SIDE // network.config.vision_config.patch_size
    positions = interpolate(
        encoder.pos_embed.permute(0, 3, 1, 2), (patches, patches), mode="bicubic", antialias=True
    )
    encoder.pos_embed = torch.nn.Parameter(positions.permute(0, 2, 3, 1))
    encoder.patch_embed.image_size = (_SIDE, _SIDE)
    network.prompt_encoder.input_image_size = _SIDE
    network.prompt_encoder.image_embedding_size = (patches, patches)
    network.config.prompt_encoder_config.image_embedding_size = patches
