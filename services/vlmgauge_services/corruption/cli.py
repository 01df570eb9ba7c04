"""`vlmgauge corrupt`."""

from pathlib import Path

import click
from PIL import Image

from vlmgauge.cli.flags import OutputOption, plugin_flag
from vlmgauge.core.conditions import CORRUPTIONS
from vlmgauge.core.errors import ImageError, InputError
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.images import decode_image, limit_side
from vlmgauge.core.settings import load_settings
from vlmgauge_services import corruption


@click.command()
@click.argument("image", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--corruption",
    "name",
    required=True,
    metavar="NAME",
    help=f"One of {', '.join(CORRUPTIONS)}; a plug-in's; or none, for the decoded clean image.",
)
@click.option("--severity", type=click.IntRange(0, 5), help="From 1, the mildest, to 5.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "--engine", type=click.Choice(["fast", "reference"]), default="fast", show_default=True
)
@click.option("--max-side", type=click.IntRange(min=1), help="Shrink the image to this first.")
@click.option(
    "-o",
    "--output",
    cls=OutputOption,
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The PNG file to write.",
)
@plugin_flag
def corrupt(
    image: Path,
    name: str,
    severity: int | None,
    seed: int,
    engine: str,
    max_side: int | None,
    output: Path,
) -> None:
    """Write one corrupted image: the very pixels that a run with this seed shows a model."""
    require_server_extra("`vlmgauge corrupt`")
    if output.suffix.lower() != ".png":
        raise InputError(
            f"{output} must end in .png, since a lossy format would add to the damage."
        )
    settings = load_settings()
    try:
        with image.open("rb") as file:
            # One byte past the limit is enough for the decoder to refuse it.
            pixels = decode_image(file.read(settings.max_image_bytes + 1), settings)
    except ImageError as error:
        raise ImageError(f"{image}: {error}") from None
    pixels = limit_side(pixels, max_side)
    if name != "none":
        if severity is None:
            raise click.UsageError("Give --severity, from 1 to 5.")
        pixels = corruption.corrupt(pixels, name, severity, seed, engine=engine)
    try:
        Image.fromarray(pixels).save(output, "PNG")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror or error}") from None
