import numpy as np
import pytest

from tests.corruption.photos import photo, static
from vlmgauge.core.edits import Mask
from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.pixels import pixel_digest
from vlmgauge.v1 import corruption_pb2 as pb
from vlmgauge.v1 import editing_pb2
from vlmgauge.v1.editing_pb2 import Box
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message, to_message
from vlmgauge_services.corruption.servicer import CorruptionServicer

Request = pb.EditRegionRequest
IMAGE = photo(200, 300)
WINDOW = np.s_[50:120, 70:190]
BOX = Box(left=70, top=50, right=190, bottom=120)


@pytest.fixture
async def service():
    running = CorruptionServicer()
    yield running
    await running.close()


async def edited(service, operation, image=IMAGE, region=(BOX,), **fields):
    request = Request(image=pixels_to_message(image), region=region, operation=operation, **fields)
    return pixels_from_message((await service.EditRegion(request, None)).image)


@pytest.mark.parametrize("operation", Request.Operation.keys()[1:])
async def test_an_edit_changes_its_region_and_nothing_else(service, operation):
    differs = (await edited(service, operation) != IMAGE).any(axis=2)
    assert differs[WINDOW].mean() > 0.9
    differs[WINDOW] = False
    assert not differs.any()


@pytest.mark.parametrize("size", [(200, 300), (121, 191), (997, 1409)])
async def test_nothing_of_the_inpainted_region_shows_in_the_fill(service, size):
    image = photo(*size)
    other = image.copy()
    other[WINDOW] = 255 - image[WINDOW]
    fills = [await edited(service, "OPERATION_INPAINT", one) for one in (image, other)]
    assert np.array_equal(*fills)


def as_mask(inside):
    return to_message(Mask.of(inside), editing_pb2.Mask)


@pytest.mark.parametrize("operation", ["OPERATION_INPAINT", "OPERATION_DARKEN"])
async def test_a_mask_narrows_the_edit_to_its_pixels(service, operation):
    inside = np.zeros((200, 300), bool)
    inside[WINDOW] = np.tri(70, 120, dtype=bool)
    differs = (await edited(service, operation, mask=as_mask(inside)) != IMAGE).any(axis=2)
    assert differs[inside].mean() > 0.9
    assert not differs[~inside].any()


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (as_mask(np.ones((200, 300), bool)), "not within the boxes"),
        (as_mask(np.zeros((200, 300), bool)), "empty"),
        (as_mask(np.ones((300, 200), bool)), "The mask is 200×300, and the image 300×200"),
        (editing_pb2.Mask(width=300, height=200, runs=[7]), "add up to 7"),
    ],
)
async def test_a_mask_that_does_not_fit_is_refused(service, mask, words):
    with pytest.raises(InputError, match=words):
        await edited(service, "OPERATION_INPAINT", mask=mask)


async def test_a_plain_surround_fills_the_hole_with_its_colour(service):
    image = np.full((200, 300, 3), (20, 140, 220), np.uint8)
    image[WINDOW] = 255
    fill = await edited(service, "OPERATION_INPAINT", image)
    assert np.abs(fill.astype(int) - (20, 140, 220)).max() <= 8


@pytest.mark.parametrize(
    ("more", "less", "measure"),
    [
        ("BRIGHTEN", "DARKEN", lambda image: image.mean()),
        ("SATURATE", "DESATURATE", lambda image: np.ptp(image, axis=2).mean()),
        ("WARM", "COOL", lambda image: image[..., 0].mean() - image[..., 2].mean()),
    ],
)
async def test_tones_move_the_way_that_they_are_named(service, more, less, measure):
    image = static(200, 300) // 2 + 64
    up, down = [(await edited(service, f"OPERATION_{one}", image))[WINDOW] for one in (more, less)]
    assert measure(down) + 20 < measure(image[WINDOW]) < measure(up) - 20


@pytest.mark.parametrize(
    ("operation", "region", "words"),
    [
        ("OPERATION_DARKEN", [], "no box"),
        ("OPERATION_DARKEN", [Box(right=301, bottom=10)], "not within 300×200"),
        ("OPERATION_DARKEN", [Box(left=5, right=5, bottom=10)], "empty"),
        ("OPERATION_INPAINT", [Box(right=300, bottom=200)], "too little"),
        ("OPERATION_UNSPECIFIED", [BOX], "no operation"),
    ],
)
async def test_a_bad_request_is_refused(service, operation, region, words):
    with pytest.raises(InputError, match=words):
        await edited(service, operation, region=region)


async def test_a_request_can_insist_on_a_version(service):
    version = (await service.EditRegion(Request(), None)).version
    await edited(service, "OPERATION_DARKEN", version=version)
    with pytest.raises(StateError, match="Start a new run"):
        await edited(service, "OPERATION_DARKEN", version="0")


async def test_an_edited_image_can_get_the_noise_of_its_original(service):
    async def noisy(image, **fields):
        conditions = [pb.Condition(corruption="gaussian_noise", severity=3)]
        request = pb.CorruptRequest(image=pixels_to_message(image), conditions=conditions, **fields)
        (response,) = [one async for one in service.Corrupt(request, None)]
        return pixels_from_message(response.image)[:50]

    darker = await edited(service, "OPERATION_DARKEN")
    assert np.array_equal(await noisy(darker, seed_digest=pixel_digest(IMAGE)), await noisy(IMAGE))
    assert not np.array_equal(await noisy(darker), await noisy(IMAGE))
