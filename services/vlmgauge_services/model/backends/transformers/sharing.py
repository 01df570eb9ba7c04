"""Holds a base's weights once, for the base itself and for each of its adapters.

An adapter whose initialisation changes the base, such as PiSSA's, loads its own, and so does a
checkpoint with code of its own. One that changes only the language model's layers or its head, and
has the same processor settings, also shares the base's encoded images.
"""

import copy
import threading
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch

from vlmgauge.wire.checkpoint_files import ADAPTER_CONFIG, read_json
from vlmgauge_services.model.checkpoints.sources import Source

# PEFT's initialisations that are known to leave the base's weights as they are.
_HARMLESS = ("none", "true", "false", "gaussian", "eva", "orthogonal")


class SharedBases:
    """A base is never run or changed. Each checkpoint gets layers of its own over its weights, so
    that no pass has to switch an adapter on or off."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bases: dict[str, Any] = {}
        self._users: Counter[str] = Counter()

    def take(self, key: str, load: Callable[[], Any]) -> Any:
        """The base, until `give_back`. One thread at a time may call this."""
        with self._lock:
            if key in self._bases:
                self._users[key] += 1
                return self._bases[key]
        base = load()
        with self._lock:
            self._bases[key], self._users[key] = base, 1
        return base

    def give_back(self, key: str) -> None:
        with self._lock:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                drop_weights(self._bases.pop(key))


def changed_base(adapter: Source) -> str:
    """The adapter's initialisation, if that changes the base as it loads, as PiSSA's does."""
    start = str(read_json(adapter.folder / ADAPTER_CONFIG).get("init_lora_weights")).lower()
    return "" if start in _HARMLESS else start


def over_same_weights(base: Any) -> Any:
    """A copy of a network in which every tensor has the original's memory."""
    tensors: dict[int, Any] = {id(it): it for it in chain(base.parameters(), base.buffers())}
    for weights in base.parameters():
        # Giving this one other values, as a grown vocabulary does, then leaves the original alone.
        if type(weights) is torch.nn.Parameter:
            tensors[id(weights)] = torch.nn.Parameter(weights.detach(), requires_grad=False)
    return copy.deepcopy(base, tensors)


def sees_as_its_base(network: Any, base: Any) -> bool:
    """Whether all that differs lies in the language model's layers or its head."""
    shared = {it.data_ptr() for it in chain(base.parameters(), base.buffers())}
    language = [getattr(network.get_decoder(), "layers", None), network.get_output_embeddings()]
    allowed = {id(module) for part in language if part is not None for module in part.modules()}
    return all(
        tensor.data_ptr() in shared
        for module in network.modules()
        if id(module) not in allowed
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False))
    )


def drop_weights(network: Any) -> None:
    """Whatever still refers to the network, it holds no memory. `to("meta")` would change
    quantised weights in place, which another network may share."""
    nothing = torch.nn.Parameter(torch.empty(0, device="meta"), requires_grad=False)
    for module in network.modules():
        for tensors in module._parameters, module._buffers:
            tensors.update({name: nothing for name, it in tensors.items() if it is not None})
