"""Loads a checkpoint's processor, and refuses one that could not show the model an image.

`--processor` replaces the checkpoint's own processor, tokenizer and chat template, and an
adapter's. Without it, a processor or `chat_template.jinja` beside an adapter replaces the base's.
One is refused if its chat template is for text only, if transformers no longer has its class, if
its prompt lacks the model's image token, or if the model would not read its images.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import transformers
from jinja2 import UndefinedError

from vlmgauge.core.errors import ModelError
from vlmgauge.wire.checkpoint_files import PROCESSOR_FILES, read_json
from vlmgauge_services.model.checkpoints.digests import one_line
from vlmgauge_services.model.checkpoints.sources import Fetched, Source

_USE_ANOTHER = "name the model that training started from with --processor"
_TEMPLATE_REMEDY = f"Put the right chat_template.jinja in its folder, or {_USE_ANOTHER}."


def load_processor(name: str, source: Fetched) -> Any:
    files = source.processor_source
    _require_parts(files)
    # Code is run only where the digest covers it, which it never does in an adapter's folder.
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": bool(files.layout.code)}
    try:
        # The default resizes with torchvision if that is installed, and gives other probabilities.
        images = transformers.AutoImageProcessor.from_pretrained(
            files.folder, backend="pil", **local
        )
        processor = transformers.AutoProcessor.from_pretrained(files.folder, **local)  # type: ignore[no-untyped-call]
        # For a class that it does not know, transformers gives whichever part it can load.
        if not hasattr(processor, "tokenizer"):
            raise ValueError(f"Its processor loads only as a {type(processor).__name__}.")
    except ValueError:
        _refuse_unknown_classes(files)
        raise
    processor.image_processor = images
    if source.tuning and files is source.base:
        _follow_adapter(name, processor, source.tuning)
    require_template(name, processor)
    return processor


def require_template(name: str, processor: Any) -> None:
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if not processor.chat_template:
        raise ModelError(
            f"{name} has no chat template, so its prompt format is unknown. {_TEMPLATE_REMEDY}"
        )
    image, text = {"type": "image"}, "What is this?"
    turn = {"role": "user", "content": [image, {"type": "text", "text": text}]}
    # A template for text takes the list of a turn's parts for a string.
    try:
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    except (TypeError, UndefinedError) as error:
        raise text_only_template(
            name, f"fails on a turn with an image ({one_line(error)})"
        ) from None
    if text not in prompt or str(image) in prompt:
        raise text_only_template(name, "does not write out the parts of a turn with an image")


def text_only_template(name: str, fault: str) -> ModelError:
    return ModelError(
        f"The chat template of {name} is for text only: it {fault}. {_TEMPLATE_REMEDY}"
    )


def _require_parts(files: Source) -> None:
    settings = files.layout.settings
    lacks = []
    if set(PROCESSOR_FILES).isdisjoint(settings):
        lacks.append("image processor")
    # Without its files, transformers may build a tokenizer that has no vocabulary.
    if not any(file.startswith(("tokenizer", "vocab")) for file in settings):
        lacks.append("tokenizer")
    if lacks:
        raise ModelError(
            f"{files.name} has no {' and no '.join(lacks)}, as is usual for a step that a trainer "
            f"saved. Save the whole processor into it, or {_USE_ANOTHER}."
        )


def _refuse_unknown_classes(files: Source) -> None:
    for file in (file for file in PROCESSOR_FILES if file in files.layout.settings):
        for field, kind in _classes_in(read_json(files.folder / file)):
            if not hasattr(transformers, kind.removesuffix("Fast")):
                raise ModelError(
                    f"The {file} of {files.name} has the {field} {kind}, which transformers "
                    f"{transformers.__version__} lacks: it has been renamed, or is code of the "
                    f"checkpoint's own. Write its present name there, or {_USE_ANOTHER}."
                )


def _classes_in(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for field, value in settings.items():
        if isinstance(value, dict):
            yield from _classes_in(value)
        elif isinstance(value, str) and field.endswith(("processor_class", "processor_type")):
            yield field, value


def _follow_adapter(name: str, processor: Any, adapter: Source) -> None:
    """An adapter without a processor may still have the template or tokenizer of its training."""
    folder, settings = adapter.folder, adapter.layout.settings
    if "chat_template.jinja" in settings:
        processor.chat_template = (folder / "chat_template.jinja").read_text(encoding="utf-8")
    if "tokenizer.json" in settings:
        own = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))  # type: ignore[no-untyped-call]
        if not own.get_vocab().items() <= processor.tokenizer.get_vocab().items():
            raise ModelError(
                f"The adapter of {name} has tokens that its base lacks. Save its whole processor "
                "beside it."
            )
