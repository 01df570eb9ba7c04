"""The fast engine against the reference."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

from tests.corruption.fidelity import FIXED, RANDOM, disagreements, sample, share_within_one_level
from tests.corruption.photos import photo, static
from vlmgauge.core.conditions import SEVERITIES
from vlmgauge_services.corruption import corrupt

# One draw shapes the whole of these variants, so their figures vary widely between seeds.
SEEDS = {"fog": 120, "frost": 30, "motion_blur": 60, "snow": 40, "spatter": 60}


@cache
def small_sample(name, severity, engine):
    return sample(photo(64, 88), name, severity, engine, SEEDS.get(name, 24))


def assert_same_pixels(image, name, severities=SEVERITIES):
    for severity in severities:
        fast = corrupt(image, name, severity, 0)
        reference = corrupt(image, name, severity, 1, engine="reference")
        assert share_within_one_level(fast, reference) >= 0.999, (image.shape, severity)


def test_eight_are_fixed_and_eleven_random():
    assert (len(FIXED), len(RANDOM)) == (8, 11)


@pytest.mark.parametrize("name", FIXED)
def test_fixed_corruptions_give_the_same_pixels(name):
    for image in (photo(97, 131), static(45, 33), static(7, 50)):
        assert_same_pixels(image, name)


@pytest.mark.parametrize("name", FIXED)
def test_fixed_corruptions_give_the_same_pixels_on_real_photos(name, test_data):
    for file in ("city.png", "flowers.png"):
        with Image.open(test_data / "photos" / file) as image:
            assert_same_pixels(np.asarray(image.convert("RGB"))[200:281, 200:299], name)


@pytest.mark.parametrize("name", FIXED)
def test_pixels_differ_when_a_severity_is_off_by_one(name):
    image = photo(64, 88)
    for severity in SEVERITIES[:-1]:
        fast = corrupt(image, name, severity + 1, 0)
        reference = corrupt(image, name, severity, 0, engine="reference")
        assert share_within_one_level(fast, reference) < 0.95


def test_pixelate_breaks_ties_alike_at_every_size():
    for size in range(32, 200):
        assert_same_pixels(static(size, 231 - size), "pixelate")


def test_zoom_blur_draws_the_black_lines_that_the_reference_draws():
    for shape in ((36, 40), (40, 71)):
        white = np.full((*shape, 3), 255, np.uint8)
        assert corrupt(white, "zoom_blur", 5, 0, engine="reference").min() < 250
        assert_same_pixels(white, "zoom_blur")


@pytest.mark.parametrize("name", RANDOM)
def test_random_corruptions_agree_in_distribution(name):
    for severity in SEVERITIES:
        fast = small_sample(name, severity, "fast")
        assert disagreements(fast, small_sample(name, severity, "reference")) == [], severity


@pytest.mark.parametrize("name", RANDOM)
def test_distributions_differ_when_a_severity_is_off_by_one(name):
    for severity in SEVERITIES:
        reference = small_sample(name, severity, "reference")
        for wrong in {severity - 1, severity + 1} & set(SEVERITIES):
            assert disagreements(small_sample(name, wrong, "fast"), reference), (severity, wrong)


@pytest.mark.parametrize(
    ("name", "shape", "seeds"),
    [
        pytest.param("elastic_transform", (48, 700), 16, id="elastic on a coarser grid"),
        pytest.param("frost", (340, 500), 16, id="frost with enlarged textures"),
        pytest.param("fog", (32, 1100), 16, id="fog refined near the image only"),
    ],
)
def test_paths_that_only_large_images_take_agree_in_distribution(name, shape, seeds):
    fast, reference = (sample(photo(*shape), name, 5, e, seeds) for e in ("fast", "reference"))
    assert disagreements(fast, reference) == []
