"""Networks that read texts and images: embeddings, and natural-language inference."""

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
from vlmgauge.v1.instruments_pb2 import Entailment
from vlmgauge.wire.checkpoint_files import read_json

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
BATCH = 16


def load_network(auto_class: Any, folder: Path, device: torch.device) -> Any:
    """In float32, so that a judge's figures barely depend on the device."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    network, report = auto_class.from_pretrained(
        folder,
        dtype=torch.float32,
        use_safetensors=True,
        # Mapped weights change when their file is overwritten.
        disable_mmap=True,
        output_loading_info=True,
        **LOCAL,
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"Some weights are missing, and would be random: {', '.join(missing[:5])}."
        )
    return network.to(device).eval()


def context_length(network: Any, tokenizer: Any) -> int:
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", None)
    return int(min(tokenizer.model_max_length, positions or tokenizer.model_max_length))


def windows(text: str, tokenizer: Any, room: int) -> list[str]:
    """Overlapping pieces of at most `room` tokens, which leave none of the text out."""
    if token_count(text, tokenizer) <= room:
        return [text]
    units: Sequence[str] = text.split()
    joint = " "
    if len(units) < 2:
        units, joint = text.strip(), ""
    if len(units) < 2:
        return [joint.join(units)]
    # Halves that overlap by a fifth keep whole, in one of them, a sentence at the cut.
    middle, overlap = len(units) // 2, len(units) // 10
    halves = units[: middle + overlap], units[middle - overlap :]
    return [piece for half in halves for piece in windows(joint.join(half), tokenizer, room)]


def encode(tokenizer: Any, device: torch.device, *texts: Sequence[str], **options: Any) -> Any:
    """A text that spells a control token stays text."""
    batch = tokenizer(*map(list, texts), split_special_tokens=True, return_tensors="pt", **options)
    return batch.to(device)


def token_count(text: str, tokenizer: Any) -> int:
    encoded = tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
    return len(encoded["input_ids"])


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


@dataclass(frozen=True)
class Entailer:
    network: Any
    tokenizer: Any
    device: torch.device
    entailment: int
    contradiction: int | None
    """The indices of these labels."""

    def entail(self, premise: str, hypotheses: Sequence[str]) -> list[Entailment]:
        if not hypotheses:
            return []
        context = context_length(self.network, self.tokenizer)
        longest = max(token_count(text, self.tokenizer) for text in hypotheses)
        if 2 * longest > context:
            raise InputError(
                f"A hypothesis has {longest} tokens, and may have half of the model's {context}."
            )
        room = context - longest - self.tokenizer.num_special_tokens_to_add(pair=True)
        pieces = windows(premise, self.tokenizer, room)
        pairs = [(piece, hypothesis) for hypothesis in hypotheses for piece in pieces]
        probs = [self._probs(pairs[at : at + BATCH]) for at in range(0, len(pairs), BATCH)]
        return [
            Entailment(
                windows=[row[self.entailment] for row in rows],
                contradictions=[
                    0 if self.contradiction is None else row[self.contradiction] for row in rows
                ],
            )
            for rows in torch.cat(probs).reshape(len(hypotheses), len(pieces), -1).tolist()
        ]

    def _probs(self, pairs: Sequence[tuple[str, str]]) -> torch.Tensor:
        inputs = encode(self.tokenizer, self.device, *zip(*pairs, strict=True), padding=True)
        logits: torch.Tensor = self.network(**inputs).logits
        if not logits.isfinite().all():
            raise ModelError("The entailment model's output is not finite.")
        return logits.softmax(dim=-1)


def load_entailer(folder: Path, device: torch.device) -> Entailer:
    names = transformers.AutoConfig.from_pretrained(folder, **LOCAL).id2label or {}
    labels = {name.lower(): int(index) for index, name in names.items()}
    if "entailment" not in labels:
        raise ModelError(
            f"It is not an entailment model: none of its labels ({', '.join(list(labels)[:5])}) "
            "is 'entailment'."
        )
    network = load_network(transformers.AutoModelForSequenceClassification, folder, device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    return Entailer(network, tokenizer, device, labels["entailment"], labels.get("contradiction"))
