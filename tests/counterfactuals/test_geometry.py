import numpy as np
import pytest

from tests.counterfactuals.scene import lawn
from vlmgauge.core.edits import Box, region_mask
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
