"""Accounts for the files of weights that lie in a checkpoint, so that none is passed over.

A `.safetensors`, `.bin`, `.pt`, `.pth` or `.ckpt` file that would not be loaded, in the folder or
one level down, is refused. New shards beside an old `model.safetensors` are an example. These are
neither read nor refused:

- Trainer state: `training_args`, `optimizer`, `scheduler`, `scaler`, `rng_state`, `sampler`,
  `dl_state_dict`, `user_content`, `pytorch_model_fsdp`, `value_head` and `global_step*/`.
- Other checkpoints: `checkpoint-N/`, and a subfolder that holds a whole vision-language model or
  another adapter, such as TRL's `ref/`. Name the subfolder to score it.
- Other formats: `model.fp16.*` and its kin, `consolidated.*`, `original/`, `onnx/`, `openvino/`,
  `coreml/` and `metal/`.
- A pickled copy beside safetensors. In a folder or bucket it must hold every loaded tensor, going
  by the size and first 4 kB of each. On the hub, or in the format of torch before 1.6, it is taken
  for a copy by its name.

With `HF_HUB_OFFLINE=1`, only the files in the hub's cache are known. Of a helper model, such as a
detector, only stray shards are refused, except by an upload, which treats every folder alike.
"""

import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Any, TypeAlias

from vlmgauge.core.errors import ModelError

Opener: TypeAlias = Callable[[str], IO[bytes]]
"""Opens one of a checkpoint's files, by its name there."""

_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".ckpt"}
# What training needs in order to resume. A value head is a critic, and writes no part of a reply.
_TRAINER_STATE = re.compile(
    r"(training_args|optimizer|scheduler|scaler|rng_state|random_states|sampler|dl_state_dict"
    r"|custom_checkpoint|user_content|pytorch_model_fsdp|value_head)(_\d+)*\.\w+"
    r"|rank\d+-of-\d+-optimizer\.pt"
)
# Exports for other runtimes, earlier steps, and the sharded state of DeepSpeed and FSDP.
_OTHER_FOLDERS = re.compile(
    r"original|onnx|openvino|coreml|metal|checkpoint-\d+|global_step\d+"
    r"|(pytorch_model_fsdp|optimizer)_\d+"
)
_SHARD = r"(-\d+-of-\d+)?"
_PICKLED_COPY = re.compile(rf"pytorch_model{_SHARD}\.bin")
# The same model in another precision, in Mistral's own format, or for OpenVINO.
_OTHER_COPY = re.compile(
    rf"(pytorch_)?model{_SHARD}\.(fp16|bf16|fp32){_SHARD}\.\w+"
    rf"|consolidated(\.\d+)?{_SHARD}\.\w+|openvino_\w+\.bin"
)
_LONGEST_HEADER_BYTES = 100_000_000
_COMPARED_BYTES = 4096


def holds_weights(file: str) -> bool:
    """Whether a file of this name holds weights that may be part of the model."""
    path = PurePosixPath(file)
    return (
        path.suffix in _SUFFIXES
        and len(path.parts) <= 2
        and not any(part.startswith(".") for part in path.parts)
        and not _TRAINER_STATE.fullmatch(path.name)
        and not _OTHER_FOLDERS.fullmatch(str(path.parent))
    )


def account_for(
    name: str, files: Collection[str], loaded: Collection[str], opener: Opener | None
) -> None:
    """Refuses a checkpoint with weights that are neither loaded nor a copy of those that are.

    With no `opener`, a pickle that has the name of a copy is taken for one.
    """
    others = set(filter(holds_weights, files)).difference(loaded)
    unread = {file for file in others if not _OTHER_COPY.fullmatch(file)}
    if safe := [file for file in loaded if file.endswith(".safetensors")]:
        twins = {str(PurePosixPath(file).with_suffix(".bin")) for file in safe}
        pickles = unread & twins
        if any(file.startswith("model") for file in safe):
            pickles.update(filter(_PICKLED_COPY.fullmatch, unread))
        if not (pickles and opener and _differ(safe, pickles, opener)):
            unread -= pickles
    if unread:
        raise ModelError(
            f"{name} holds weights that would not be read: {some_of(unread)}. It would be scored "
            f"by {some_of(loaded)} alone. Move out of it whichever are stale or no part of the "
            "model, or load them all and save the model into an empty folder."
        )


def some_of(names: Collection[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(sorted(names)[:5]) + more


def read_header(file: IO[bytes]) -> dict[str, Any]:
    """Each tensor's entry in a safetensors file. Leaves the file at the start of their data."""
    length = int.from_bytes(file.read(8), "little")
    if length > _LONGEST_HEADER_BYTES:
        raise ValueError("This is not a safetensors file.")
    header = dict(json.loads(file.read(length)))
    header.pop("__metadata__", None)
    return header


def _differ(safe: Collection[str], pickles: Collection[str], opener: Opener) -> bool:
    """Whether the pickles lack any of the loaded tensors. None is unpickled to find out."""
    # What is no zip archive was not written by any torch since 1.6, and cannot be compared.
    with suppress(zipfile.BadZipFile, ValueError, KeyError, TypeError):
        ours = {start for file in safe for start in _tensor_starts(opener, file)}
        return not ours <= {start for file in pickles for start in _storage_starts(opener, file)}
    return False


def _tensor_starts(opener: Opener, name: str) -> Iterator[tuple[int, bytes]]:
    """The size and the first bytes of each tensor."""
    with opener(name) as file:
        entries, data = read_header(file).values(), file.tell()
        for start, end in (entry["data_offsets"] for entry in entries):
            file.seek(data + start)
            yield end - start, file.read(min(end - start, _COMPARED_BYTES))


def _storage_starts(opener: Opener, name: str) -> Iterator[tuple[int, bytes]]:
    """The same for what `torch.save` wrote: a zip archive, with each tensor's bytes in data/."""
    with opener(name) as file, zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if PurePosixPath(entry.filename).parent.name == "data":
                with archive.open(entry) as storage:
                    yield entry.file_size, storage.read(_COMPARED_BYTES)
