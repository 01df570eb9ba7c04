"""Lets every question about an image share one preprocessing and one pass of the vision tower."""

import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch
from cachetools import LRUCache


@dataclass(eq=False)
class SharedImage:
    """One image as one loaded model sees it, filled in by whoever needs each part first."""

    key: tuple[Hashable, str]
    """The model's identity, and the digest of the pixels."""
    preprocessing: threading.Lock = field(default_factory=threading.Lock)
    expansion: str = ""
    """The text that stands for it in a prompt. Empty until it is preprocessed."""
    token_types: dict[str, dict[int, int]] = field(default_factory=dict)
    """For each per-token input, the value that each of its tokens takes."""
    inputs: dict[str, torch.Tensor] = field(default_factory=dict)
    """Once it is encoded, only those that the language model still needs."""
    features: Any = None

    @property
    def nbytes(self) -> int:
        return len(self.expansion) + sum(t.nbytes for t in _tensors([self.inputs, self.features]))


class ImageCache:
    """Holds the images that are in use, and the latest encoded ones up to a size in bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._lock = threading.Lock()
        self._alive: WeakValueDictionary[Hashable, SharedImage] = WeakValueDictionary()
        self._kept: LRUCache[tuple[Hashable, str], SharedImage] = LRUCache(
            max_bytes, lambda image: image.nbytes
        )

    def get(self, model: Hashable, digest: str) -> SharedImage:
        key = (model, digest)
        with self._lock:
            return self._kept.get(key) or self._alive.setdefault(key, SharedImage(key))

    def keep(self, image: SharedImage) -> None:
        with self._lock:
            if image.nbytes <= self._kept.maxsize:
                self._kept[image.key] = image

    def forget(self, model: Hashable) -> None:
        with self._lock:
            for key in [key for key in self._kept if key[0] == model]:
                del self._kept[key]

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _tensors(entry)
