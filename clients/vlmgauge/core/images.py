"""The one image decoder. Every image becomes upright, opaque, 8-bit RGB here and nowhere else.

- It takes JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF and PPM, and refuses a truncated file.
- CMYK, grey and palettes are converted. Colour profiles and gamma are not applied.
- Transparency of any kind is composited on white.
- An EXIF orientation is followed, and a malformed block is ignored.
- Of 16 bits it keeps the high 8. Signed, 32-bit and floating-point samples are refused.
- Of an animation or several pages it takes the first.
"""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from vlmgauge.core.errors import ImageError, InputError
from vlmgauge.core.items import ImageRef
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge.core.settings import Limits, load_settings

__all__ = ["decode_image", "describe_image", "limit_side"]

# Raster formats only: some of Pillow's other plugins, such as EPS, hand the file to a program.
_FORMATS = (
    JpegImagePlugin.JpegImageFile.format,
    PngImagePlugin.PngImageFile.format,
    WebPImagePlugin.WebPImageFile.format,
    GifImagePlugin.GifImageFile.format,
    BmpImagePlugin.BmpImageFile.format,
    TiffImagePlugin.TiffImageFile.format,
    AvifImagePlugin.AvifImageFile.format,
    PpmImagePlugin.PpmImageFile.format,
)
_TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LOW_DEPTH_WHITE = {"L;2": 3, "L;4": 15}


class ImageSize(NamedTuple):
    width: int
    height: int


def decode_image(data: bytes, limits: Limits | None = None) -> Pixels:
    """The pixels of an image file, or of its first frame. Safe to call from several threads."""
    with _checked(data, limits or load_settings()) as image:
        return _flatten(image, data)


def stored_size(data: bytes, limits: Limits) -> ImageSize:
    """From the file's header, with nothing decoded. So it may be of the image on its side."""
    with _checked(data, limits) as image:
        return ImageSize(*image.size)


@contextmanager
def _checked(data: bytes, limits: Limits) -> Iterator[Image.Image]:
    check_file_size(len(data), limits)
    try:
        with _open(data) as image:
            _check_pixel_count(image, limits)
            yield image
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(f"The image has too many pixels: {error}") from None
    except Exception as error:  # On damaged files, Pillow's parsers raise nearly every type.
        raise ImageError(f"The image cannot be decoded: {error or type(error).__name__}") from error


def describe_image(data: bytes, limits: Limits | None = None) -> ImageRef:
    """Decode an image file, and name it by its pixels and by its bytes."""
    pixels = decode_image(data, limits)
    height, width = pixels.shape[:2]
    return ImageRef(pixel_digest(pixels), width, height, hashlib.sha256(data).hexdigest())


def limit_side(pixels: Pixels, max_side: int | None) -> Pixels:
    """Shrink an image, keeping its shape, until its longer side fits. Never enlarges."""
    if max_side is not None and max_side < 1:
        raise InputError(f"max_side must be at least 1, not {max_side}.")
    height, width = pixels.shape[:2]
    if max_side is None or max(height, width) <= max_side:
        return pixels
    scale = max_side / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def check_file_size(size: int, limits: Limits) -> None:
    if size > limits.max_image_bytes:
        raise ImageError(
            f"The image has {size:,} bytes, past the limit of {limits.max_image_bytes:,} "
            "(VLMGAUGE_MAX_IMAGE_BYTES)."
        )


def encode_png(image: Image.Image | NDArray[np.generic], limits: Limits) -> bytes:
    """A file that decodes to what the decoder makes of an array, or an image that is open."""
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    _check_pixel_count(image, limits)
    try:
        pixels = _flatten(image, None)
    except ImageError:
        raise
    except Exception as error:  # The image may be closed, or its file damaged.
        raise ImageError(f"The image cannot be read: {error}") from error
    return png_of(pixels)


def png_of(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _from_array(array: NDArray[np.generic]) -> Image.Image:
    """Any other type does not say what value is white, and any other shape what is a channel."""
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ImageError(
            "An image array must be uint8, and H×W, H×W×3 or H×W×4. This one is "
            f"{array.dtype}, with shape {array.shape}."
        )
    return Image.fromarray(array)


def _open(data: bytes) -> Image.Image:
    # Image.open would apply Pillow's process-wide pixel limit before ours, and hide the size.
    for name in _FORMATS:
        factory, accepts = Image.OPEN[str(name)]
        if accepts is not None and accepts(data[:16]) is True:
            return factory(io.BytesIO(data), "")
    raise ImageError(f"The data is in none of the image formats {', '.join(map(str, _FORMATS))}.")


def _check_pixel_count(image: Image.Image, limits: Limits) -> None:
    width, height = image.size
    if not width or not height:
        raise ImageError(f"The image is {width}×{height}, and so has no pixels.")
    if width * height > limits.max_image_pixels:
        raise ImageError(
            f"The image is {width}×{height} pixels, past the limit of "
            f"{limits.max_image_pixels:,} pixels (VLMGAUGE_MAX_IMAGE_PIXELS)."
        )


def _flatten(image: Image.Image, data: bytes | None) -> Pixels:
    stored_as = _raw_mode(image)
    image.load()
    turn = _upright_turn(image)
    hidden = _hidden_by_colour_key(image, stored_as, data)
    flat = _eight_bit(image, stored_as)
    if hidden is not None:
        flat = flat.convert("RGB")
        flat.paste("white", mask=Image.fromarray(hidden))
    elif flat.has_transparency_data:
        front = flat.convert("RGBA")
        flat = Image.new("RGB", front.size, "white")
        flat.paste(front, mask=front)
        del front
    elif flat.mode != "RGB":
        flat = flat.convert("RGB")
    if turn is not None:
        flat = flat.transpose(turn)
    return np.array(flat)


def _raw_mode(image: Image.Image) -> str:
    """How the file stores a pixel. Pillow forgets this once it has loaded them."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURN_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # noqa: BLE001 (a malformed EXIF block does not spoil the pixels)
        return None


def _hidden_by_colour_key(
    image: Image.Image, stored_as: str, data: bytes | None
) -> NDArray[np.bool_] | None:
    """Where a PNG's one transparent colour occurs, at the depths where Pillow gets that wrong.

    Pillow rescales such pixels to 8 bits, but compares them with a key that it has not rescaled.
    """
    key = image.info.get("transparency")
    if key is None:
        return None
    if image.mode.startswith("I;16"):
        return np.asarray(np.asarray(image) == key)
    if key in range(1, _LOW_DEPTH_WHITE.get(stored_as, 0) + 1):
        return np.asarray(np.asarray(image) == key * 255 // _LOW_DEPTH_WHITE[stored_as])
    if stored_as == "RGB;16B" and data is not None:
        # Pillow keeps each sample's high byte. Read as little-endian, it keeps the low one.
        low = PngImagePlugin.PngImageFile(io.BytesIO(data))
        low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
        high_key, low_key = np.divmod(key, 256)
        return np.asarray(((np.asarray(image) == high_key) & (np.asarray(low) == low_key)).all(2))
    return None


def _eight_bit(image: Image.Image, stored_as: str) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        spare_bits = 4 if stored_as == "I;12" else 8
        return Image.fromarray((np.asarray(image) >> spare_bits).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ImageError(
            "The image has signed, 32-bit or floating-point samples, which do not say what value "
            "is white. Save it with 8 or 16 unsigned bits."
        )
    return image
