"""Reads the labels from an endpoint's list of its most likely tokens."""

import math
from collections.abc import Sequence

import numpy as np

from vlmgauge_services.model.backend import Prediction
from vlmgauge_services.model.endpoint_backend.chat_route import ChatRoute, Messages
from vlmgauge_services.model.endpoint_backend.reading import within_bounds
from vlmgauge_services.model.endpoint_backend.replies import Position
from vlmgauge_services.model.labels import spellings_of


class TopKReader:
    """Such an endpoint cannot be given the start of its reply, so it has to say the prefix."""

    def __init__(self, route: ChatRoute, count: int) -> None:
        self._route = route
        self._count = count
        self.method = f"top {count}"

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction:
        if any(one != other and other.startswith(one) for one in labels for other in labels):
            return Prediction(
                error="One label starts another, and this endpoint cannot tell the two apart."
            )
        prefix = prefix.rstrip(" ")
        completion = await self._route.complete(
            messages, len(prefix.encode()) + 1, logprobs=True, top_logprobs=self._count
        )
        if not completion.positions:
            return Prediction(error="The endpoint gave no log-probabilities for this question.")
        said = ""
        for position in completion.positions:
            # Some servers drop the space before a reply, and others keep it.
            if said.lstrip(" ") == prefix.lstrip(" "):
                return self._labels_at(position, labels)
            said += position.token
        return Prediction(
            error=f"The reply began {self._route.remote.client.quote(said)!r}, and not with the "
            f"answer prefix {prefix!r} and a label. This endpoint cannot be given a prefix.",
            mass_seen=0.0,
        )

    def _labels_at(self, position: Position, labels: Sequence[str]) -> Prediction:
        listed = position.listed
        masses = [math.exp(log_prob) for _, log_prob in listed]
        unlisted = max(0.0, min([*masses, 1 - sum(masses)]))
        least, most = [], []
        for label in labels:
            found = [it for token, it in listed if token in spellings_of(label)]
            absent = set(spellings_of(label)) - {token for token, _ in listed}
            least.append(float(np.logaddexp.reduce([-math.inf, *found])))
            bound = math.log(len(absent) * unlisted) if absent and unlisted else -math.inf
            most.append(float(np.logaddexp(least[-1], bound)))
        return within_bounds(labels, least, most, f"it lists only its top {len(listed)} tokens")
