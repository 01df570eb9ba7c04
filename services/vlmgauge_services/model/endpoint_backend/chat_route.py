"""Conversations as an endpoint's chat route takes them."""

import base64
import io
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from PIL import Image

from vlmgauge.core.errors import StateError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import Turn
from vlmgauge_services.model.endpoint_backend.replies import Completion, parse
from vlmgauge_services.model.endpoints import RemoteModel

Messages: TypeAlias = list[dict[str, Any]]

_PATH = "chat/completions"


def image_url(pixels: Pixels) -> str:
    """As a PNG, since JPEG would be one more corruption."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def messages_of(turns: Sequence[Turn], urls: Mapping[int, str]) -> Messages:
    def content(turn: Turn) -> object:
        # Servers of text models may know no other form.
        if len(turn.parts) == 1 and isinstance(turn.parts[0], str):
            return turn.parts[0]
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": urls[part]}}
            for part in turn.parts
        ]

    return [{"role": turn.role, "content": content(turn)} for turn in turns]


@dataclass(frozen=True)
class ChatRoute:
    """Decodes greedily."""

    remote: RemoteModel
    length_field: str = "max_tokens"
    served: str = ""
    """The model that answered the probe. An alias may be moved to another at any time."""
    extra_fields: Mapping[str, Any] = field(default_factory=dict)

    async def complete(self, messages: Messages, tokens: int, **fields: Any) -> Completion:
        body = self._body(messages, tokens, fields)
        return self._read(await self.remote.client.post(_PATH, json=body))

    async def stream(self, messages: Messages, tokens: int) -> AsyncGenerator[Completion, None]:
        body = self._body(messages, tokens, {"stream": True})
        async with aclosing(self.remote.client.stream(_PATH, json=body)) as events:
            async for event in events:
                yield self._read(event)

    def _body(self, messages: Messages, tokens: int, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            "model": self.remote.model,
            "messages": messages,
            "temperature": 0,
            self.length_field: tokens,
            **self.extra_fields,
            **fields,
        }

    def _read(self, reply: dict[str, Any]) -> Completion:
        client = self.remote.client
        completion = parse(client.url, reply, Completion)
        if self.served and completion.model not in ("", self.served):
            raise StateError(
                f"{client.url} answered with {client.quote(self.served)} at first, and now with "
                f"{client.quote(completion.model)}. Start a new run."
            )
        return completion
