"""Images for the corruption tests."""

from functools import cache

import numpy as np
from PIL import Image
from skimage import data


@cache
def photo(height, width):
    """A read-only photo with black, white, grey and strong colours in it."""
    return np.asarray(Image.fromarray(data.astronaut()).resize((width, height), Image.BOX))


def static(height, width):
    """Every pixel unlike its neighbours: the hardest case for anything that resamples."""
    words = np.random.PCG64(height * width).random_raw(height * width * 3)
    return words.astype(np.uint8).reshape(height, width, 3)
