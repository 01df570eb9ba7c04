import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.datasets.samples import encoded, png, raw_png, read
from vlmgauge.core.conditions import CORRUPTIONS, SEVERITIES
from vlmgauge.core.errors import ImageError, InputError
from vlmgauge.core.images import decode_image, describe_image, limit_side
from vlmgauge.core.pixels import pixel_digest
from vlmgauge.core.settings import Limits
from vlmgauge.datasets import Example

WHITE = [255, 255, 255]
PICTURE = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 10
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.transpose(1, 0, 2),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(PICTURE, -1),
}


def first_row(data):
    return decode_image(data)[0].tolist()


def real_files(test_data):
    files = [path for path in (test_data / "image-formats").glob("*/*") if path.name != "LICENSE"]
    assert len(files) > 60
    return sorted(files)


def test_cmyk_jpeg_becomes_rgb():
    data = encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", quality=100)
    assert np.abs(decode_image(data).astype(int) - [255, 0, 0]).max() <= 1


def test_alpha_is_composited_on_white():
    image = Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8))
    assert first_row(encoded(image)) == [WHITE, [127] * 3, [1, 2, 3]]
    assert first_row(encoded(image.convert("LA")))[:2] == [WHITE, [127] * 3]


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_palettes_hidden_colour_stays_hidden(kind):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([200, 0, 0, 0, 0, 200])
    assert first_row(encoded(image, kind, transparency=0)) == [WHITE, [0, 0, 200]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "pixels", "key", "second"),
    [
        (2, 0, b"\x60", [1], 170),
        (4, 0, b"\x35", [3], 85),
        (8, 0, b"\x03\x05", [3], 5),
        (16, 0, b"\x10\x01\x10\x02", [0x1001], 16),
        (16, 2, b"\x10\x01" * 3 + b"\x10\x02" * 3, [0x1001] * 3, 16),
    ],
)
def test_a_colour_key_hides_exactly_its_colour(depth, colour_type, pixels, key, second):
    data = raw_png(2, 1, depth, colour_type, b"\0" + pixels, struct.pack(f">{len(key)}H", *key))
    assert first_row(data) == [WHITE, [second] * 3]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(STORED[orientation]), kind, exif=exif, lossless=True)
    np.testing.assert_array_equal(decode_image(data), PICTURE)


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("block", [b"not a TIFF header", b"MM\0*\0\0\0\x08\xff\xff\x01\x12", b"II"])
def test_a_malformed_exif_block_is_ignored(kind, block):
    image = Image.fromarray(PICTURE)
    damaged = decode_image(encoded(image, kind, exif=b"Exif\0\0" + block))
    np.testing.assert_array_equal(damaged, decode_image(encoded(image, kind)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    image = Image.fromarray(np.array([[0, 257, 0x8080, 0xFFFF]], np.uint16))
    assert first_row(encoded(image, kind)) == [[value] * 3 for value in (0, 1, 128, 255)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encoded(Image.new("RGB", (2, 2)), "EPS"), "none of the image formats"),
        (b"<svg/>", "none of the image formats"),
        (b"", "none of the image formats"),
        (encoded(Image.effect_noise((64, 64), 50), "JPEG")[:900], "truncated"),
        (encoded(Image.new("F", (2, 2)), "TIFF"), "floating-point"),
        (raw_png(40_000, 25_000, 8, 2, b"\0"), "40000×25000 pixels, past the limit"),
    ],
    ids=["eps", "svg", "empty", "truncated", "float", "gigapixel"],
)
def test_what_is_not_a_usable_image_is_refused(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(data)


def test_limits_are_inclusive():
    data = png(4)
    assert decode_image(data, Limits(max_image_pixels=12, max_image_bytes=len(data))).size == 36
    for limits in (Limits(max_image_pixels=11), Limits(max_image_bytes=len(data) - 1)):
        with pytest.raises(ImageError, match="past the limit"):
            decode_image(data, limits)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP"]), st.integers(0), st.binary())
def test_a_damaged_file_gives_pixels_or_an_image_error(kind, offset, noise):
    data = bytearray(encoded(Image.fromarray(PICTURE), kind))
    offset %= len(data)
    data[offset : offset + len(noise)] = noise
    try:
        pixels = decode_image(bytes(data), Limits(max_image_pixels=10_000))
    except ImageError:
        return
    assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,))


def test_identity_is_the_pixels_and_not_the_file():
    first, second = (describe_image(encoded(Image.fromarray(PICTURE), k)) for k in ("PNG", "BMP"))
    assert first.sha256 == second.sha256 == pixel_digest(PICTURE)
    assert (first.width, first.height) == (3, 2)
    assert first.blob != second.blob


def test_limit_side_keeps_the_shape_and_never_enlarges():
    pixels = np.full((100, 400, 3), 7, np.uint8)
    np.testing.assert_array_equal(limit_side(pixels, 100), pixels[:25, :100])
    assert limit_side(pixels[:1], 10).shape == (1, 10, 3)
    assert all(limit_side(pixels, side) is pixels for side in (None, 400, 4000))
    with pytest.raises(InputError):
        limit_side(pixels, 0)


def test_real_exif_files_come_out_upright(test_data):
    upright, *others = (
        decode_image(path.read_bytes())[::4, ::4].astype(int)
        for path in sorted((test_data / "image-formats/exif").glob("*.jpg"))
    )
    assert len(others) == 7
    assert np.abs(upright - upright[:, ::-1]).mean() > 20
    # They differ by the printed digit and by JPEG noise.
    assert all(np.abs(other - upright).mean() < 5 for other in others)


def test_real_files_agree_with_opencv(test_data):
    cv2 = pytest.importorskip("cv2")
    for path in real_files(test_data):
        if path.parent.name == "exif":
            continue
        pixels = decode_image(path.read_bytes())
        if path.suffix == ".avif":
            other = decode_image(path.with_suffix(".bmp").read_bytes())
            assert np.abs(pixels.astype(int) - other).mean() < 8
            continue
        other = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        other = np.atleast_3d(other / np.iinfo(other.dtype).max)
        alpha = other[..., 3:] if other.shape[2] == 4 else 1
        expected = 255 * (other[..., :3][..., ::-1] * alpha + 1 - alpha)
        assert np.abs(pixels - expected.round()).max() <= 2, path.name


def test_real_files_keep_their_shape_under_all_95_variants(test_data):
    corrupt = pytest.importorskip("vlmgauge_services.corruption").corrupt
    variants = [(name, severity) for name in CORRUPTIONS for severity in SEVERITIES]
    assert len(variants) == 95
    seen_shapes = set()
    for number, path in enumerate(real_files(test_data)):
        pixels = limit_side(decode_image(path.read_bytes()), 128)
        # To stay quick: all of them for each small shape, and a different few for each file.
        is_new = pixels.shape not in seen_shapes and max(pixels.shape) <= 32
        seen_shapes.add(pixels.shape)
        for name, severity in variants if is_new else variants[number % 19 :: 19]:
            variant = corrupt(pixels, name, severity, 0)
            assert (variant.shape, variant.dtype) == (pixels.shape, np.uint8), (path.name, name)


def test_an_open_pil_image_gives_the_same_item_as_its_file(test_data):
    for path in real_files(test_data):
        if path.stem.startswith("Landscape") and path.stem != "Landscape_6":
            continue
        with Image.open(path) as image:
            [item] = read([Example(image=[image, path], message="Go", answer="no")]).items
        assert item.images[0].sha256 == item.images[1].sha256, path.name
