"""An endpoint's tokenizer, through the routes that vLLM's server has beside /v1."""

from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from vlmgauge_services.model.endpoint_backend.chat_route import Messages
from vlmgauge_services.model.endpoint_backend.replies import Detokenized, Tokenized, parse
from vlmgauge_services.model.endpoints import RemoteModel
from vlmgauge_services.model.labels import Tokens


def opened_with(messages: Messages, opening: str) -> tuple[Messages, dict[str, bool]]:
    """The messages and fields that make the model go on from the start of its reply."""
    if not opening:
        return messages, {"add_generation_prompt": True}
    return [*messages, {"role": "assistant", "content": opening}], {
        "add_generation_prompt": False,
        "continue_final_message": True,
    }


class RemoteTokenizer:
    def __init__(self, remote: RemoteModel) -> None:
        self._remote = remote
        self._root = remote.client.url.removesuffix("/v1")
        self._encoded: LRUCache[str, Tokens] = LRUCache(4096)

    async def encode(self, text: str) -> Tokens:
        if (tokens := self._encoded.get(text)) is None:
            tokens = await self._tokenize(prompt=text, add_special_tokens=False)
            self._encoded[text] = tokens
        return tokens

    async def encode_chat(self, messages: Messages, opening: str = "") -> Tokens:
        messages, fields = opened_with(messages, opening)
        return await self._tokenize(messages=messages, **fields)

    async def decode(self, tokens: Sequence[int]) -> str:
        reply = await self._post("detokenize", tokens=list(tokens))
        return parse(self._root, reply, Detokenized).prompt

    async def _tokenize(self, **fields: Any) -> Tokens:
        return tuple(parse(self._root, await self._post("tokenize", **fields), Tokenized).tokens)

    async def _post(self, route: str, **fields: Any) -> dict[str, Any]:
        body = {"model": self._remote.model, **fields}
        return await self._remote.client.post(f"{self._root}/{route}", json=body)
