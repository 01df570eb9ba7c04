"""An instruction-following diffusers pipeline, such as Qwen-Image-Edit or InstructPix2Pix."""

import inspect
import json
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image

from vlmgauge.core.errors import InputError, ModelError, ServiceError
from vlmgauge.core.pixels import Pixels
from vlmgauge.wire.checkpoint_files import read_json

_NEEDED = ("image", "prompt", "generator", "output_type")
_OWN_ARGUMENTS = (*_NEEDED, "return_dict", "num_images_per_prompt", "kwargs")
# Some pipelines work at the size that they are given, and crop it to a multiple of their stride.
_STRIDE, _LONG_SIDE = 32, 1024


@dataclass(frozen=True)
class EditPipeline:
    pipeline: Any
    version: str

    def arguments(self, options: Mapping[str, str]) -> dict[str, Any]:
        # Some pipelines ignore a misspelt argument.
        known = [name for name in _parameters(self.pipeline) if name not in _OWN_ARGUMENTS]
        if unknown := sorted(options.keys() - set(known)):
            raise InputError(
                f"The editor has no option {', '.join(unknown)}. It has: {', '.join(known)}."
            )
        return {name: _json_or_text(value) for name, value in options.items()}

    def edit(
        self, image: Pixels, instruction: str, seed: int, options: Mapping[str, str]
    ) -> Image.Image:
        picture = Image.fromarray(image)
        scale = min(_LONG_SIDE / max(picture.size), 1)
        width, height = (max(round(side * scale / _STRIDE), 1) * _STRIDE for side in picture.size)
        arguments = self.arguments(options)
        try:
            output = self.pipeline(
                image=picture.resize((width, height), Image.Resampling.LANCZOS),
                prompt=instruction,
                # Noise that is drawn on the CPU is the same whatever the device.
                generator=torch.Generator().manual_seed(seed),
                output_type="np",
                **arguments,
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"The pipeline refused its arguments: {error}") from error
        # Either would give a black image, which a judge would take for a successful removal.
        if any(getattr(output, "nsfw_content_detected", None) or ()):
            raise InputError("The pipeline's safety checker withheld the image.")
        if not np.isfinite(values := output.images[0]).all():
            raise ServiceError("The pipeline's output is not finite.")
        return Image.fromarray((values.clip(0, 1) * 255).round().astype(np.uint8))


def load_pipeline(folder: Path, device: torch.device) -> EditPipeline:
    _check_index(folder / "model_index.json")
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    # The same choice of files as the digest's.
    parts = [[file.name for file in part.glob("*.safetensors")] for part in folder.glob("*/")]
    is_half = any(names and all(".fp16" in name for name in names) for names in parts)
    library: Any = diffusers
    library.utils.logging.disable_progress_bar()
    pipeline = library.DiffusionPipeline.from_pretrained(
        folder,
        torch_dtype=dtype,
        variant="fp16" if is_half else None,
        use_safetensors=True,
        local_files_only=True,
        trust_remote_code=False,
        # Mapped weights change when their file is overwritten.
        disable_mmap=True,
    )
    if missing := [name for name in _NEEDED if name not in _parameters(pipeline)]:
        raise ModelError(
            f"A {type(pipeline).__name__} cannot edit by instruction: it takes no {missing[0]}."
        )
    pipeline.set_progress_bar_config(disable=True)
    version = f"1+diffusers-{library.__version__}, {device.type}"
    return EditPipeline(pipeline.to(device), version)


def _check_index(index: Path) -> None:
    """diffusers would import any module that the index names."""
    if not index.is_file():
        raise ModelError(f"It is not a diffusers pipeline: it has no {index.name}.")
    known = {None, "diffusers", "transformers"}
    known |= {module.name for module in pkgutil.iter_modules(diffusers.pipelines.__path__)}
    for part, entry in read_json(index).items():
        if isinstance(entry, list) and entry and entry[0] not in known:
            raise ModelError(f"Its {part} comes from neither diffusers nor transformers.")


def _parameters(pipeline: Any) -> list[str]:
    return list(inspect.signature(pipeline.__call__).parameters)


def _json_or_text(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value
