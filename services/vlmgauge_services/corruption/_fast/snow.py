"""Snow: streaked flakes over a whitened image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import Draws
from vlmgauge_services.corruption._fast.filters import Layer, streak
from vlmgauge_services.corruption._fast.jit import kernel
from vlmgauge_services.corruption._fast.zoom import zoom_axis


class _Snowfall(NamedTuple):
    noise_mean: float
    flake_size: float
    threshold: float
    streak_length: int
    streak_sigma: float
    whitening: float


_SNOWFALL = {
    1: _Snowfall(0.1, 3, 0.5, 21, 4, 0.2),
    2: _Snowfall(0.2, 2, 0.5, 25, 4, 0.3),
    3: _Snowfall(0.55, 4, 0.9, 25, 8, 0.3),
    4: _Snowfall(0.55, 4.5, 0.85, 25, 8, 0.35),
    5: _Snowfall(0.55, 2.5, 0.85, 25, 12, 0.45),
}
_NOISE_SIGMA = 0.3


def snow(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    degrees = draws.uniform(-135, -45)
    # The smallest flakes are two pixels wide, so no severity reads more noise than this.
    noise = draws.normal(-(-height // 2), -(-width // 2)) * np.float32(_NOISE_SIGMA)
    for severity in severities:
        fall = _SNOWFALL[severity]
        rows, columns = zoom_axis(height, fall.flake_size), zoom_axis(width, fall.flake_size)
        flakes = _flakes(
            noise + np.float32(fall.noise_mean),
            rows.before - rows.before[0],
            rows.fraction.astype(np.float32),
            columns.before - columns.before[0],
            columns.fraction.astype(np.float32),
            np.float32(fall.threshold),
        )
        streaks = streak(flakes, fall.streak_length, fall.streak_sigma, degrees, 0.5)
        cover = streaks[:height, :width].ravel()
        # The same flakes fall twice, the second time turned upside down.
        snowy = _settle(image.ravel(), cover, cover[::-1].copy(), np.float32(fall.whitening))
        yield snowy.reshape(image.shape)


@kernel
def _flakes(
    noise: Layer,
    rows: NDArray[np.int64],
    row_fractions: NDArray[np.float32],
    columns: NDArray[np.int64],
    column_fractions: NDArray[np.float32],
    threshold: np.float32,
) -> Layer:
    """Enlarge the noise bilinearly and keep its peaks. A negative index reads as black."""
    wide = np.zeros((rows.max() + 2, columns.size), np.float32)
    for y in range(len(wide)):
        for x in range(columns.size):
            if columns[x] >= 0:
                left, right = noise[y, columns[x]], noise[y, columns[x] + 1]
                wide[y, x] = left + (right - left) * column_fractions[x]
    out = np.zeros((rows.size, columns.size), np.float32)
    for y in range(rows.size):
        if rows[y] >= 0:
            above, below, fraction = wide[rows[y]], wide[rows[y] + 1], row_fractions[y]
            for x in range(columns.size):
                value = above[x] + (below[x] - above[x]) * fraction
                level = min(value, np.float32(1)) * np.float32(255)
                out[y, x] = level if value >= threshold else np.float32(0)
    return out


@kernel
def _settle(values: Pixels, cover: Pixels, turned: Pixels, whitening: np.float32) -> Pixels:
    out = np.empty(values.size, np.uint8)
    kept, white = np.float32(1) - whitening, np.int32(255)
    for i in range(cover.size):
        red = np.float32(values[3 * i])
        green = np.float32(values[3 * i + 1])
        blue = np.float32(values[3 * i + 2])
        grey = np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue
        glare = np.float32(1.5) * grey + np.float32(127.5)
        flakes = np.float32(cover[i]) + np.float32(turned[i])
        out[3 * i] = min(np.int32(kept * red + whitening * max(red, glare) + flakes), white)
        out[3 * i + 1] = min(np.int32(kept * green + whitening * max(green, glare) + flakes), white)
        out[3 * i + 2] = min(np.int32(kept * blue + whitening * max(blue, glare) + flakes), white)
    return out
