"""Brightness, contrast and saturation, with no round trip through HSV.

At a fixed hue, each channel keeps its place between a pixel's highest and lowest channels. So a
change of value scales all three, and a change of saturation scales their gaps to the highest.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import cast

import cv2
import numpy as np

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import Draws
from vlmgauge_services.corruption._fast.filters import SLACK
from vlmgauge_services.corruption._fast.jit import kernel

_BRIGHTNESS_LIFT = {1: 0.1, 2: 0.2, 3: 0.3, 4: 0.4, 5: 0.5}
_CONTRAST_GAIN = {1: 0.4, 2: 0.3, 3: 0.2, 4: 0.1, 5: 0.05}
_SATURATION_GAIN_AND_LIFT = {1: (0.3, 0), 2: (0.1, 0), 3: (2, 0), 4: (5, 0.1), 5: (20, 0.2)}


def brightness(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    for severity in severities:
        yield _look_up_by_value(image.ravel(), _brightness_table(severity)).reshape(image.shape)


def contrast(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    means = np.array(cv2.mean(image)[:3])
    for severity in severities:
        table = means + (np.arange(256)[:, None, None] - means) * _CONTRAST_GAIN[severity]
        yield cast(Pixels, cv2.LUT(image, (table + SLACK).astype(np.uint8)))


def saturate(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    for severity in severities:
        gain, lift = _SATURATION_GAIN_AND_LIFT[severity]
        out = _saturate(image.ravel(), np.float32(gain), np.float32(lift), np.float32(SLACK))
        yield out.reshape(image.shape)


@cache
def _brightness_table(severity: int) -> Pixels:
    """Indexed by a pixel's highest channel, then by the channel to be changed."""
    highest, channel = np.ogrid[:256, :256]
    # Black has no hue, and brightens to grey.
    share = np.where(channel >= highest, 1, channel / np.maximum(highest, 1))
    lifted = np.minimum(highest + 255 * _BRIGHTNESS_LIFT[severity], 255)
    return cast(Pixels, (share * lifted + SLACK).astype(np.uint8))


@kernel
def _look_up_by_value(values: Pixels, table: Pixels) -> Pixels:
    out = np.empty(values.size, np.uint8)
    for i in range(values.size // 3):
        red, green, blue = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        highest = max(red, green, blue)
        out[3 * i] = table[highest, red]
        out[3 * i + 1] = table[highest, green]
        out[3 * i + 2] = table[highest, blue]
    return out


@kernel
def _saturate(values: Pixels, gain: np.float32, lift: np.float32, slack: np.float32) -> Pixels:
    out = np.empty(values.size, np.uint8)
    for i in range(values.size // 3):
        red, green, blue = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        highest = np.float32(max(red, green, blue))
        spread = highest - np.float32(min(red, green, blue))
        # Grey has hue 0, so saturating it turns it red: green and blue are the ones that drop.
        grey = np.float32(1) if spread == 0 else np.float32(0)
        stretch = min(gain * spread + lift * highest, highest) / (spread + grey)
        top = highest + slack
        out[3 * i] = np.int32(top - stretch * (highest - red))
        out[3 * i + 1] = np.int32(top - stretch * (highest - green + grey))
        out[3 * i + 2] = np.int32(top - stretch * (highest - blue + grey))
    return out
