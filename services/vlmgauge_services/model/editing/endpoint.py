"""Edits an image at an OpenAI-compatible `images/edits` endpoint."""

import asyncio
import base64
from collections.abc import Mapping

from PIL import Image

from vlmgauge.core.errors import InputError
from vlmgauge.core.images import decode_image, encode_png
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.settings import Limits
from vlmgauge_services.model.endpoint_client import BadReplyError
from vlmgauge_services.model.endpoints import RemoteModel

_OWN_FIELDS = frozenset({"image", "model", "prompt", "n", "stream"})


def check_fields(options: Mapping[str, str]) -> None:
    if taken := sorted(_OWN_FIELDS & options.keys()):
        raise InputError(f"The editor's options may not set {', '.join(taken)}.")


async def edit_at_endpoint(
    remote: RemoteModel, image: Pixels, instruction: str, options: Mapping[str, str], limits: Limits
) -> Image.Image:
    png = await asyncio.to_thread(encode_png, Image.fromarray(image), limits)
    # No response_format: OpenAI's current models always send base64, and refuse that field.
    reply = await remote.client.post(
        "images/edits",
        data={**options, "model": remote.model, "prompt": instruction},
        files={"image": ("image.png", png, "image/png")},
    )
    try:
        encoded = reply["data"][0]["b64_json"]
        file = base64.b64decode(encoded, validate=True)
    except (LookupError, TypeError, ValueError):
        # A link is never followed, since it could lead anywhere.
        raise BadReplyError(
            f"{remote.client.url} sent no image in base64. If it sends links, give the editor the "
            "option response_format=b64_json."
        ) from None
    try:
        return Image.fromarray(await asyncio.to_thread(decode_image, file, limits))
    except InputError as error:
        raise BadReplyError(f"{remote.client.url} sent a bad image: {error}") from None
