import numpy as np
import pytest

from tests.counterfactuals.scene import lawn, mask_of
from vlmgauge.core.edits import Box, box_around, region_mask
from vlmgauge_services.evaluator.editors import masks
from vlmgauge_services.evaluator.editors.regions import NoControl, changed_region, place_control


def random_box(draws, height, width):
    left, top = int(draws.integers(width)), int(draws.integers(height))
    right = min(left + 1 + int(draws.integers(width // 2 + 1)), width)
    bottom = min(top + 1 + int(draws.integers(height // 2 + 1)), height)
    return Box(left=left, top=top, right=right, bottom=bottom)


def test_a_control_is_of_like_size_within_the_image_and_clear_of_the_element():
    draws, placed = np.random.default_rng(0), 0
    for seed in range(150):
        height, width = (int(side) for side in np.exp(draws.uniform(0, 7, 2)))
        element, *region = (random_box(draws, height, width) for _ in range(draws.integers(2, 5)))
        try:
            control = place_control(np.empty((height, width, 0)), region, [element], seed)
        except NoControl:
            continue
        placed += 1
        assert all(box.right <= width and box.bottom <= height for box in control)
        mask = region_mask(control, height, width)
        assert not (mask & region_mask([element, *region], height, width)).any()
        assert mask.sum() == pytest.approx(region_mask(region, height, width).sum(), rel=0.1001)
    assert placed > 100


def test_a_control_is_split_to_fit_around_a_central_element():
    middle = Box(left=40, top=0, right=88, bottom=96)
    assert len(place_control(lawn(), [middle], [], 0)) > 1
    with pytest.raises(NoControl, match="takes 56%"):
        place_control(lawn(), [middle.model_copy(update={"left": 16})], [], 0)


def test_a_change_is_told_from_a_redrawing():
    redrawn = np.roll(lawn(None), 1, axis=1) + 5
    assert changed_region(lawn(None), lawn(None) + 5) == ()
    boxes = changed_region(lawn(), redrawn)
    assert region_mask(boxes, 96, 128)[30:50, 40:70].all()
    assert region_mask(boxes, 96, 128).mean() < 0.25


def cropped(mask):
    box = box_around(mask)
    return mask[box.top : box.bottom, box.left : box.right]


def test_any_outline_is_kept_whole_and_its_control_has_its_area_elsewhere():
    draws, placed = np.random.default_rng(0), 0
    for seed in range(100):
        height, width = (int(side) for side in np.exp(draws.uniform(0, 7, 2)))
        boxes = [random_box(draws, height, width) for _ in range(draws.integers(1, 4))]
        outline = region_mask(boxes, height, width)
        mask = masks.widened(outline)
        assert mask[outline].all()
        assert region_mask(masks.boxes_around(mask), height, width)[mask].all()
        try:
            control = masks.place_control(mask, seed)
        except NoControl:
            assert mask.mean() > 0.4 or min(height, width) < max(height, width) / 100
            continue
        placed += 1
        assert not (control & mask).any()
        assert control.sum() == pytest.approx(mask.sum(), rel=0.1001)
    assert placed > 60


def test_the_gap_between_two_legs_is_closed_and_that_between_two_things_is_not():
    legs = masks.widened(mask_of(np.s_[10:70, 20:30], np.s_[10:70, 40:50], np.s_[10:70, 100:110]))
    assert legs[20:60, 18:52].all()
    assert not legs[:, 55:95].any()
    assert not legs[:6].any()


def test_a_control_is_the_same_shape_moved_or_else_mirrored_or_else_a_blob():
    ell = mask_of(np.s_[10:40, 10:20], np.s_[30:40, 10:40])
    assert np.array_equal(cropped(masks.place_control(ell, 0)), cropped(ell))
    # Too large to move clear of itself.
    wedge = np.tri(96, 128, -4, dtype=bool)
    mirrored = cropped(masks.place_control(wedge, 0))
    assert any(np.array_equal(mirrored, np.flip(cropped(wedge), axes)) for axes in (0, 1, (0, 1)))
    cross = mask_of(np.s_[40:56], np.s_[:, 56:72])
    blob = masks.place_control(cross, 0)
    assert (blob.sum(), (blob & cross).sum()) == (cross.sum(), 0)
    with pytest.raises(NoControl, match="takes 62%"):
        masks.place_control(mask_of(np.s_[:, :80]), 0)
