"""Embeddings from an image-text model, an image encoder or a text encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.checkpoint_files import read_json
from vlmgauge_services.model.instruments.networks import (
    BATCH,
    LOCAL,
    context_length,
    encode,
    load_network,
    windows,
)

_POOLING = "1_Pooling/config.json"
_MEAN, _FIRST = "pooling_mode_mean_tokens", "pooling_mode_cls_token"


@dataclass(frozen=True)
class Embedder:
    network: Any
    tokenizer: Any
    """None if the model takes no texts."""
    image_processor: Any
    """None if the model takes no images."""
    device: torch.device
    pools_first_token: bool = False

    def images(self, images: Sequence[Pixels]) -> torch.Tensor:
        """One unit vector for each."""
        if self.image_processor is None:
            raise InputError("This model embeds texts, and no images.")
        starts = range(0, len(images), BATCH)
        return _unit(torch.cat([self._image_batch(images[at : at + BATCH]) for at in starts]))

    def texts(self, texts: Sequence[str]) -> torch.Tensor:
        """One unit vector for each. A text that the model cannot hold is its windows' mean."""
        if self.tokenizer is None:
            raise InputError("This model embeds images, and no texts.")
        context = context_length(self.network, self.tokenizer)
        room = context - self.tokenizer.num_special_tokens_to_add()
        split = [windows(text, self.tokenizer, room) for text in texts]
        pieces = [piece for text in split for piece in text]
        starts = range(0, len(pieces), BATCH)
        vectors = _unit(torch.cat([self._text_batch(pieces[at : at + BATCH]) for at in starts]))
        groups = torch.split(vectors, list(map(len, split)))
        return _unit(torch.stack([own.mean(0) for own in groups]))

    def _image_batch(self, images: Sequence[Pixels]) -> Any:
        # As arrays, images that are one or three pixels high would be read channels first.
        pictures = [Image.fromarray(pixels) for pixels in images]
        inputs = self.image_processor(images=pictures, return_tensors="pt").to(self.device)
        run = self.network.get_image_features if _is_joint(self.network) else self.network
        return run(**inputs).pooler_output.flatten(1)

    def _text_batch(self, texts: Sequence[str]) -> Any:
        if _is_joint(self.network):
            # SigLIP pools its last position, so it needs the padding that it was trained with.
            length = context_length(self.network, self.tokenizer)
            inputs = encode(
                self.tokenizer, self.device, texts, padding="max_length", max_length=length
            )
            return self.network.get_text_features(**inputs).pooler_output
        inputs = encode(self.tokenizer, self.device, texts, padding=True)
        states = self.network(**inputs).last_hidden_state
        if self.pools_first_token:
            return states[:, 0]
        return (states * inputs["attention_mask"].unsqueeze(-1)).sum(1)


def load_embedder(folder: Path, device: torch.device) -> Embedder:
    sees = any((folder / f"{name}_config.json").exists() for name in ("preprocessor", "processor"))
    network = load_network(transformers.AutoModel, folder, device)
    joint = _is_joint(network)
    if not joint and network.main_input_name != ("pixel_values" if sees else "input_ids"):
        raise ModelError(f"A {network.config.model_type} model gives no embeddings.")
    tokenizer = processor = None
    if joint or not sees:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    if joint or sees:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **LOCAL)
    return Embedder(network, tokenizer, processor, device, _pools_first_token(folder))


def _is_joint(network: Any) -> bool:
    return hasattr(network, "get_image_features") and hasattr(network, "get_text_features")


def _pools_first_token(folder: Path) -> bool:
    """As sentence-transformers saves it. Without that file, a text is the mean of its tokens."""
    if not (folder / _POOLING).exists():
        return False
    modes = [name for name, on in read_json(folder / _POOLING).items() if "_mode_" in name and on]
    if modes not in ([_MEAN], [_FIRST]):
        raise ModelError(f"It pools neither the mean token nor the first: see its {_POOLING}.")
    return modes == [_FIRST]


def _unit(vectors: torch.Tensor) -> torch.Tensor:
    if not vectors.isfinite().all():
        raise ModelError("The embedding model's output is not finite.")
    return normalize(vectors, dim=-1)
