"""Which files make up a checkpoint, and their manifest, whose hash is the checkpoint's digest."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, TypeAlias

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.records import UPLOAD_SCHEME, validate
from vlmgauge.core.trained_on import TRAINED_ON_FILE, TrainedOn
from vlmgauge.wire.weight_files import Opener, account_for, holds_weights, some_of

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
PIPELINE_INDEX = "model_index.json"
MARKERS = (ADAPTER_CONFIG, PIPELINE_INDEX, CONFIG)
"""A checkpoint has one of these."""
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
"""A saved processor has one of these."""

Role: TypeAlias = Literal["model", "helper", "processor"]
"""What a source is read for. Every file of a model's weights must be accounted for. Of a helper's,
only the shards must, as its repository often has its authors' format too. Of a processor, no
weights are read."""

_SETTINGS_FOLDERS = (".", "additional_chat_templates", "1_Pooling")
_SETTINGS_SUFFIXES = {".json", ".jinja", ".txt", ".model", ".tiktoken", ".spm", ".bpe", ".codes"}
_WEIGHTS_SUFFIXES = {".safetensors", ".bin"}
_MAY_NAME_CODE = (
    CONFIG,
    "processor_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
)


def _weights_names(variant: str, suffix: str, *stems: str) -> tuple[str, ...]:
    forms = (f"{variant}{suffix}", f"{suffix}.index{variant}.json")
    return tuple(stem + form for stem in stems for form in forms)


_SAFE = _weights_names("", ".safetensors", "model", "diffusion_pytorch_model")
_HALF = _weights_names(".fp16", ".safetensors", "model", "diffusion_pytorch_model")
_PICKLED = _weights_names("", ".bin", "pytorch_model", "diffusion_pytorch_model")
# Where LLaVA's scripts and ms-swift put the layers that they train whole beside a LoRA.
_BESIDE_ADAPTER = ("non_lora_trainables", "mm_projector", "vit")
# Where Phi-4-multimodal keeps the adapter without which it was not trained to read images.
_VISION_LORA = (f"vision-lora/{ADAPTER_CONFIG}", "vision-lora/adapter_model.safetensors")
_NOT_OF_PROCESSOR = {ADAPTER_CONFIG, "generation_config.json", "trainer_state.json"}


@dataclass(frozen=True)
class Layout:
    settings: tuple[str, ...]
    weights: tuple[str, ...]
    code: tuple[str, ...] = ()
    variant: str | None = None
    """For a diffusers pipeline that has some weights only as `fp16`."""
    vision_lora: tuple[str, ...] = ()
    """The config and the weights of an adapter that is a part of the model."""

    @property
    def files(self) -> list[str]:
        return sorted({*self.settings, *self.weights, *self.code, *self.vision_lora})

    @property
    def pickles(self) -> list[str]:
        return [file for file in self.weights if file.endswith(".bin")]

    @property
    def is_adapter(self) -> bool:
        return ADAPTER_CONFIG in self.settings


def may_be_read(file: str) -> bool:
    path = PurePosixPath(file)
    return (
        path.suffix in {*_SETTINGS_SUFFIXES, *_WEIGHTS_SUFFIXES, ".py"}
        and len(path.parts) <= 2
        and file == str(path)
        and file.isprintable()
        and "\\" not in file
        and not any(part.startswith((".", "/")) for part in path.parts)
    )


def matters(file: str) -> bool:
    """Whether `choose_files` must be told of a file, to read it or to refuse it."""
    return may_be_read(file) or holds_weights(file)


def _entries(folder: Path) -> Iterator[str]:
    """What lies in the folder and one level below it, whether or not it can be read."""
    for path in folder.iterdir():
        yield path.name
        if os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):  # noqa: PTH112
            yield from (f"{path.name}/{inner.name}" for inner in path.iterdir())


def folder_layout(
    name: str,
    folder: Path,
    role: Role,
    *,
    with_code: bool,
    check: Callable[[Path], None] = lambda path: None,
) -> Layout:
    """`check` sees each file of the layout, and sees it before it is read."""

    def read(file: str) -> dict[str, Any]:
        check(folder / file)
        return read_json(folder / file)

    def opener(file: str) -> IO[bytes]:
        check(folder / file)
        if not (folder / file).is_file():
            raise ModelError(f"{folder / file} is not a plain file, or is a link to nothing.")
        return (folder / file).open("rb")

    try:
        # Every link counts, so that `check` meets it whatever its target is.
        paths = {file: folder / file for file in _entries(folder) if matters(file)}
        present = [file for file, path in paths.items() if path.is_symlink() or not path.is_dir()]
        layout = choose_files(name, present, role, read, opener, with_code=with_code)
    except OSError as error:
        raise ModelError(f"{name} cannot be read: {error}") from None
    for file in layout.files:
        check(folder / file)
    return layout


def choose_files(
    name: str,
    files: Collection[str],
    role: Role,
    read: Callable[[str], Mapping[str, Any]],
    opener: Opener | None,
    *,
    with_code: bool,
) -> Layout:
    """Every file that loading may read. Refuses a checkpoint that would read any other."""
    chooser = _Chooser(name, set(filter(may_be_read, files)), read, with_code)
    inner = {folder for folder, _, file in (it.partition("/") for it in files) if file in MARKERS}
    if role == "processor":
        return chooser.processor()
    if ADAPTER_CONFIG in chooser.present:
        layout = chooser.adapter()
    elif PIPELINE_INDEX in chooser.present:
        return chooser.pipeline()
    elif CONFIG in chooser.present:
        layout = chooser.model()
    else:
        advice = f" Name one of those inside it: {some_of(inner)}." if inner else ""
        raise ModelError(f"{name} is not a transformers checkpoint: it has no {CONFIG}.{advice}")
    with_weights = {file.partition("/")[0] for file in files if holds_weights(file)}
    # A step or a second adapter is a checkpoint of its own. A vision tower is a part of this one.
    apart = {
        folder
        for folder in inner & with_weights
        if f"{folder}/{CONFIG}" not in files or _is_whole_vlm(read(f"{folder}/{CONFIG}"))
    }
    own = [file for file in files if file.partition("/")[0] not in apart]
    shards = [file for file in own if file.startswith("model-")]
    account_for(name, own if role == "model" else shards, layout.weights, opener)
    return layout


def _is_whole_vlm(config: Mapping[str, Any]) -> bool:
    # CLIP and SigLIP have a vision_config too, and generate nothing.
    classes = str(config.get("architectures"))
    return "vision_config" in config and ("Generation" in classes or "CausalLM" in classes)


@dataclass(frozen=True)
class _Chooser:
    name: str
    present: set[str]
    read: Callable[[str], Mapping[str, Any]]
    with_code: bool

    def model(self) -> Layout:
        if (custom := self.read(CONFIG).get("transformers_weights")) is not None:
            raise ModelError(
                f"The {CONFIG} of {self.name} points to weights in {custom!r}. Only "
                "model.safetensors, or the shards in its index, are loaded."
            )
        if not (weights := self._weights(".", _SAFE + _PICKLED)):
            others = some_of(list(filter(holds_weights, self.present)))
            raise ModelError(
                f"{self.name} has no model.safetensors, or index of shards. "
                + (f"It has {others}, which is not read in their place. " if others else "")
                + "Save the whole model with save_pretrained."
            )
        lora = _VISION_LORA if _VISION_LORA[0] in self.present else ()
        return Layout(self._settings(_SETTINGS_FOLDERS), weights, self._code(), vision_lora=lora)

    def adapter(self) -> Layout:
        if self.present.intersection(_SAFE + _PICKLED):
            raise ModelError(
                f"{self.name} holds both a whole model and a PEFT adapter, which may or may not "
                f"have been merged into it. Remove {ADAPTER_CONFIG}, or move the adapter."
            )
        if not (weights := self._weights(".", ("adapter_model.safetensors", "adapter_model.bin"))):
            raise ModelError(f"{self.name} is a PEFT adapter with no adapter_model.safetensors.")
        beside = [self._weights(".", (f"{it}.safetensors", f"{it}.bin")) for it in _BESIDE_ADAPTER]
        # The adapter's own file is last, as in a download, so no part of a copy passes for all.
        return Layout(self._settings(_SETTINGS_FOLDERS), (*chain(*beside), *weights))

    def processor(self) -> Layout:
        if self.present.isdisjoint(PROCESSOR_FILES):
            raise ModelError(
                f"{self.name} was named as the processor, and has no "
                f"{' or '.join(PROCESSOR_FILES)}. Name the model that training started from."
            )
        settings = set(self._settings(_SETTINGS_FOLDERS)) - _NOT_OF_PROCESSOR
        return Layout(tuple(sorted(it for it in settings if ".index." not in it)), (), self._code())

    def pipeline(self) -> Layout:
        index = self.read(PIPELINE_INDEX)
        parts = [key for key, kind in index.items() if isinstance(kind, list) and any(kind)]
        half = any(self._weights(part, _HALF) and not self._weights(part, _SAFE) for part in parts)
        preferred = (_HALF if half else ()) + _SAFE + _PICKLED
        return Layout(
            (PIPELINE_INDEX, *self._settings(parts)),
            tuple(file for part in parts for file in self._weights(part, preferred)),
            self._within([".", *parts], {".py"}) if self.with_code else (),
            "fp16" if half else None,
        )

    def _settings(self, folders: Collection[str]) -> tuple[str, ...]:
        return self._within(folders, _SETTINGS_SUFFIXES)

    def _within(self, folders: Collection[str], suffixes: Collection[str]) -> tuple[str, ...]:
        paths = map(PurePosixPath, sorted(self.present))
        return tuple(str(it) for it in paths if str(it.parent) in folders and it.suffix in suffixes)

    def _weights(self, folder: str, preferred: tuple[str, ...]) -> tuple[str, ...]:
        candidates = (str(PurePosixPath(folder, file)) for file in preferred)
        if (found := next((file for file in candidates if file in self.present), None)) is None:
            return ()
        return self._shards(found) if found.endswith(".json") else (found,)

    def _shards(self, index: str) -> tuple[str, ...]:
        weight_map = self.read(index).get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise ModelError(f"The {index} of {self.name} has no weight_map.")
        kind = "safetensors" if ".safetensors." in index else "bin"
        names = sorted(set(map(str, weight_map.values())))
        for shard in names:
            if PurePosixPath(shard).name != shard or not shard.endswith(f".{kind}"):
                raise ModelError(
                    f"The {index} of {self.name} names {shard!r}, which is not a {kind} file "
                    "beside it."
                )
        shards = tuple(str(PurePosixPath(index).with_name(shard)) for shard in names)
        if missing := [shard for shard in shards if shard not in self.present]:
            raise ModelError(f"{self.name} is incomplete: it lacks {', '.join(missing)}.")
        return shards

    def _code(self) -> tuple[str, ...]:
        if not self.with_code or not (code := self._within(["."], {".py"})):
            return ()
        maps = [self.read(file).get("auto_map") for file in _MAY_NAME_CODE if file in self.present]
        if "--" in json.dumps(maps):
            raise ModelError(
                f"{self.name} takes code from another repository, which its digest would not "
                "cover. Copy that code into it."
            )
        return code if any(maps) else ()


def read_json(path: Path) -> dict[str, Any]:
    try:
        # Opening a named pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is not a plain file.")
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object.")
    return content


def read_trained_on(*folders: Path) -> TrainedOn:
    """All that those folders record, such as a base's and its adapter's. Most record nothing."""
    whole = TrainedOn()
    for path in filter(Path.exists, (folder / TRAINED_ON_FILE for folder in folders)):
        content = read_json(path)
        try:
            whole = whole.joined(validate(content, TrainedOn))
        except InputError as error:
            raise ModelError(f"{path} is not a record of training: {error}.") from None
    return whole


UPLOADED_BASE = "upload/base.json"
"""In an uploaded adapter whose base was a folder too: the `name` of that upload."""
SHA256 = re.compile(r"[0-9a-f]{64}")
_UPLOAD_NAME = re.compile(rf"{UPLOAD_SCHEME}(?:[\w.-]+@)?({SHA256.pattern})")
_LONGEST_FILE_NAME_BYTES = 255


def manifest_of(hashes: Mapping[str, str]) -> bytes:
    """What `sha256sum` prints for the files, in order of their names."""
    return os.fsencode("".join(f"{hashes[file]}  {file}\n" for file in sorted(hashes)))


def digest_of(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256(manifest_of(hashes)).hexdigest()


def read_manifest(manifest: bytes) -> dict[str, str]:
    lines = (line.partition("  ") for line in os.fsdecode(manifest).splitlines())
    hashes = {file: sha256 for sha256, _, file in lines}
    check_hashes(hashes)
    return hashes


def check_hashes(hashes: Mapping[str, str]) -> None:
    """Refuses a list that could lead outside the checkpoint's folder."""
    for file, sha256 in hashes.items():
        fits = may_be_read(file) and len(file.encode()) <= _LONGEST_FILE_NAME_BYTES
        if not fits or file.rpartition("/")[0] in hashes:
            raise ModelError(f"{file[:300]!r} cannot be the name of a file in a checkpoint.")
        if not SHA256.fullmatch(sha256):
            raise ModelError(f"The hash of {file} is not a SHA-256 in lower-case hexadecimal.")


def upload_name(label: str, digest: str) -> str:
    """The label is only for people to read."""
    plain = re.sub(r"[^\w.-]+", "-", label)[:64]
    return f"{UPLOAD_SCHEME}{plain}@{digest}" if plain else f"{UPLOAD_SCHEME}{digest}"


def upload_digest(name: str) -> str:
    if not (match := _UPLOAD_NAME.fullmatch(name)):
        raise ModelError(f"{name} is not an upload's name, which is {UPLOAD_SCHEME}LABEL@DIGEST.")
    return match[1]


def uploaded_file(home: Path, sha256: str) -> Path:
    """Where an evaluator keeps a file or a manifest. A model service beside it reads it there."""
    return home / "uploads" / "files" / sha256
