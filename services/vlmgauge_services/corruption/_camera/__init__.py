"""The faults of real cameras. They have one implementation, which both engines use.

Each is a function of an image, a severity and random draws, which start in the same state at every
severity. None is given a mirrored-out image, so each takes any shape down to 1×1.

After a change that moves a pixel, raise that corruption's number in `_engines.CAMERA_VERSIONS`.

From severity 1 to 5:

- `low_light`: 0.8, 1.6, 2.4, 3.1 and 3.8 stops under, with 600, 200, 75, 32 and 15 photons at
  white.
- `overexposure`: 0.5, 1, 1.6, 2.2 and 2.9 stops over, in linear light, clipped at white.
- `lens_glare`: a light with rays, ghosts and a veil, of strength 0.3, 0.6, 1.05, 1.7 and 2.7.
- `shadow`: 1, 1.8, 2.7, 3.8 and 5 stops darker, over about 35% to 65% of the frame.
- `colour_cast`: 0.5, 1, 1.6, 2.3 and 3.2 stops between the strongest and weakest channels.
- `rotation`: 3°, 7°, 13°, 21° and 32°. `perspective`: 10°, 20°, 30°, 40° and 50°.
- `lens_distortion`: barrel distortion, with k = 0.1, 0.25, 0.5, 0.9 and 1.6.
- `occlusion`: an out-of-focus thumb over about 5%, 9%, 15%, 21% and 28% of the frame.
- `low_resolution`: 352, 256, 186, 134 and 96 pixels across, of 640.
- `recompression`: 2 to 6 generations of JPEG, ending at quality 40, 26, 18, 13 and 9.
- `screen_photo`: a pixel grid, moire and a reflection, of strength 0.2, 0.38, 0.57, 0.78 and 1.

The three warps shrink an image of over 32,766 pixels a side, which is OpenCV's limit. Pixel
distance is a poor guide to them: on a very dark photo it can level off while the tilt still grows.
"""

from collections.abc import Callable, Iterator, Sequence

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._camera import copies, geometry, lighting, sensor
from vlmgauge_services.corruption._fast.draws import Draws

_CORRUPTIONS: dict[str, Callable[[Pixels, int, Draws], Pixels]] = {
    "low_light": sensor.low_light,
    "overexposure": sensor.overexposure,
    "lens_glare": lighting.lens_glare,
    "shadow": lighting.shadow,
    "colour_cast": sensor.colour_cast,
    "rotation": geometry.rotation,
    "perspective": geometry.perspective,
    "lens_distortion": geometry.lens_distortion,
    "occlusion": lighting.occlusion,
    "low_resolution": copies.low_resolution,
    "recompression": copies.recompression,
    "screen_photo": copies.screen_photo,
}


def render(image: Pixels, name: str, severities: Sequence[int], seed: int) -> Iterator[Pixels]:
    for severity in severities:
        yield _CORRUPTIONS[name](image, severity, Draws(seed))
