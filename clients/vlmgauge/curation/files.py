"""Writes JSON Lines, and the images that they name, as files that can be moved together."""

import json
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from string import ascii_uppercase

import numpy as np
from PIL import Image

from vlmgauge.core.errors import InputError
from vlmgauge.core.images import decode_image, describe_image
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.pixels import pixel_digest
from vlmgauge.core.settings import load_settings
from vlmgauge.core.trained_on import TRAINED_ON_FILE, TrainedOn
from vlmgauge.datasets import Dataset
from vlmgauge.predictions.writing import write_whole

# JSON allows these raw, but many readers of JSON Lines would end the line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def json_line(row: object) -> bytes:
    return json.dumps(row, ensure_ascii=False, allow_nan=False).translate(_LINE_BREAKS).encode()


def write_lines(path: Path, rows: Iterable[object]) -> None:
    write_whole(path, lambda file: file.writelines(json_line(row) + b"\n" for row in rows))


def write_bytes(path: Path, data: bytes) -> None:
    write_whole(path, lambda file: file.writelines([data]))


def write_trained_on(checkpoint: Path, record: TrainedOn) -> None:
    write_lines(checkpoint / TRAINED_ON_FILE, [record.model_dump()])


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None


def native_fields(item: Item) -> dict[str, object]:
    """What a native row says of a labelled item, other than its id, weight and images."""
    fields: dict[str, object]
    if item.message is not None:
        fields = {"message": item.message, "answer": item.options[item.gold]}
    elif item.answers:
        fields = {"question": item.question, "answers": item.answers}
    else:
        fields = {"question": item.question, "options": item.options, "answer": _letter(item)}
    optional = {name: getattr(item, name) for name in ("hint", "category", "split", "system")}
    return fields | {name: text for name, text in optional.items() if text}


def _letter(item: Item) -> str:
    """The right option's, in a form that cannot be taken for another option's text."""
    letter = ascii_uppercase[item.gold]
    others = {
        " ".join(option.casefold().split()).removesuffix(".")
        for number, option in enumerate(item.options)
        if number != item.answer
    }
    forms = (letter, f"({letter})", f"[{letter}]", f"Option {letter}")
    return next((form for form in forms if form.casefold() not in others), f"Option [{letter}]:")


class ImageFolder:
    """Images named by their pixels, so that each is written once and none replaces another.

    Other tools differ on EXIF turns, transparency, CMYK and 16 bits. With `for_other_tools`, a file
    in which they might see other pixels is written as a PNG of the right ones.
    """

    def __init__(self, folder: Path, *, for_other_tools: bool = False) -> None:
        self._folder = folder
        self._for_other_tools = for_other_tools
        self._max_bytes = load_settings().max_image_bytes
        self._paths: dict[str, str] = {}
        make_folder(folder)

    def add(self, dataset: Dataset, image: ImageRef) -> str:
        """Write the image, and give its path from the folder's parent."""
        return self._paths.get(image.sha256) or self._write(dataset.read_image(image), image)

    def add_file(self, data: bytes) -> str:
        """Likewise, for an image that is in no dataset."""
        image = describe_image(data)
        return self._paths.get(image.sha256) or self._write(data, image)

    def image_field(self, dataset: Dataset, images: Iterable[ImageRef]) -> dict[str, object]:
        """Write the images, and give the field of a native row that names them."""
        paths = [self.add(dataset, image) for image in images]
        return {"image": paths[0]} if len(paths) == 1 else {"images": paths}

    def variants_field(self, dataset: Dataset, item: Item) -> dict[str, object]:
        """Likewise for the item's variants. An item with none gets no field."""
        variants = [
            {"name": one.name, "severity": one.severity, **self.image_field(dataset, one.images)}
            for one in item.variants
        ]
        return {"variants": variants} if variants else {}

    def _write(self, data: bytes, image: ImageRef) -> str:
        data, suffix = self._file(data, image)
        name = f"{image.sha256[:32]}.{suffix}"
        write_bytes(self._folder / name, data)
        self._paths[image.sha256] = f"{self._folder.name}/{name}"
        return self._paths[image.sha256]

    def _file(self, data: bytes, image: ImageRef) -> tuple[bytes, str]:
        with Image.open(BytesIO(data)) as opened:
            suffix = "jpg" if opened.format in ("JPEG", "MPO") else str(opened.format).lower()
            if not self._for_other_tools or (
                suffix in ("jpg", "png")
                and opened.mode == "RGB"
                and pixel_digest(np.asarray(opened)) == image.sha256
            ):
                return data, suffix
        encoded = BytesIO()
        Image.fromarray(decode_image(data)).save(encoded, "PNG")
        # Past the limit, vlmgauge itself could not read it back.
        return (encoded.getvalue(), "png") if encoded.tell() <= self._max_bytes else (data, suffix)
