"""What a client needs from a wire protocol."""

from collections.abc import Generator, Iterable
from typing import Protocol, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


class Transport(Protocol):
    """Calls the evaluator's methods by name, and raises only `VlmgaugeError`."""

    def call(self, method: str, request: Message, response_type: type[M]) -> M: ...

    def send(self, method: str, requests: Iterable[Message], response_type: type[M]) -> M:
        """Call a method that takes a stream."""

    def receive(self, method: str, request: Message, response_type: type[M]) -> Generator[M]:
        """Call a method that gives a stream. Closing the generator ends the call."""

    def close(self) -> None: ...
