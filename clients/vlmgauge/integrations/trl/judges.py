"""The judges behind the rewards: in this process or on a server, and asked in batches."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from PIL import Image

from vlmgauge.core.errors import InputError
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.images import encode_png
from vlmgauge.core.judges import Judgement, JudgeSpec, Rationale, Role
from vlmgauge.core.settings import load_settings
from vlmgauge.integrations.trl.samples import Sample
from vlmgauge.sdk.connection import Connection
from vlmgauge.sdk.judging import JudgeOptions, judge_with_identities
from vlmgauge.sdk.transport import Transport

# Each gives a verdict on a text that makes no claim, which a model would learn to write.
_BLIND_TO_CLAIMS = ("direct", "similarity")


class Judges:
    def __init__(self, connection: Connection, spec: JudgeSpec, prompts: Mapping[str, str]) -> None:
        if spec.groundedness in _BLIND_TO_CLAIMS:
            raise InputError(
                f"The {spec.groundedness} judge can pass a rationale that claims nothing, so it "
                "cannot give rewards. Use statements or atomic."
            )
        if connection.is_embedded:
            spec.check()
        self.spec = spec
        self.identities: set[str] = set()
        """Of every judge that has been asked."""
        self._connection = connection
        self._options: JudgeOptions = {"judges": spec, "prompts": prompts}
        self._opened = ExitStack()
        self._in_process: Transport | None = None

    def close(self) -> None:
        self._connection.close()
        self._opened.close()

    def judge(self, role: Role, samples: Sequence[Sample]) -> list[Judgement]:
        with _as_files(samples if role == "groundedness" else ()) as files:
            asked = [
                one.rationale(image=files[id(one.images[0])] if files else "") for one in samples
            ]
            judged = self._ask(role, list(dict.fromkeys(asked)))
            judged |= self._ask(role, [one for one in judged if judged[one].transient])
        return [judged[one] for one in asked]

    def _ask(self, role: Role, rationales: Sequence[Rationale]) -> dict[Rationale, Judgement]:
        judged, identities = judge_with_identities(self._transport, rationales, self._options)
        if judged:
            # A server that is too old to give the identity still leaves the name.
            self.identities.add(identities.get(role, getattr(self.spec, role)))
        return {one: getattr(it, role) for one, it in zip(rationales, judged, strict=True)}

    def _transport(self) -> Transport:
        if not self._connection.is_embedded or self._connection.is_closed:
            return self._connection.transport()
        if self._in_process is None:
            require_server_extra("Judging in the trainer's process", "Or name a server.")
            # A store of its own, or every sampled rationale would stay in the user's cache.
            home = self._opened.enter_context(tempfile.TemporaryDirectory(prefix="vlmgauge-"))
            # By name, since the base install has none of the libraries that the services import.
            services = import_module("vlmgauge_services.in_process")
            self._in_process = self._opened.enter_context(services.open_beside(Path(home)))
        return self._in_process


@contextmanager
def _as_files(samples: Sequence[Sample]) -> Iterator[dict[int, str]]:
    """A path for each sample's image, by the image's `id`."""
    images: dict[int, Any] = {id(one.images[0]): one.images[0] for one in samples}
    with tempfile.TemporaryDirectory(prefix="vlmgauge-") as scratch:
        yield {key: _as_file(image, Path(scratch)) for key, image in images.items()}


def _as_file(image: object, scratch: Path) -> str:
    if isinstance(image, str | os.PathLike):
        return str(image)
    if not isinstance(image, Image.Image):
        raise InputError(f"A row's image is a path or a PIL image, not {type(image).__name__}.")
    file = encode_png(image, load_settings())
    # Equal images get one path, so that equal rationales about them are judged once.
    path = scratch / f"{hashlib.sha256(file).hexdigest()}.png"
    path.write_bytes(file)
    return str(path)
