"""What the two ways of reading an endpoint's probabilities share."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from vlmgauge_services.model.backend import Prediction
from vlmgauge_services.model.endpoint_backend.chat_route import Messages

_TOLERANCE = 1e-3


class Reader(Protocol):
    method: str

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction: ...


def within_bounds(
    labels: Sequence[str], least: Sequence[float], most: Sequence[float], cause: str
) -> Prediction:
    """The log-probabilities that were seen, if what was not seen could not move them.

    `most` is what each label would have if its unseen spellings had all that they could.
    """
    low, high = np.exp(least), np.exp(most)
    seen = min(1.0, float(low.sum()))
    if missing := [label for label, it in zip(labels, least, strict=True) if it == -np.inf]:
        error = f"The endpoint gave no probability for {', '.join(map(repr, missing))}: {cause}."
        return Prediction(error=error, mass_seen=seen)
    if (doubt := float((high - low).sum())) > _TOLERANCE * seen:
        error = (
            f"The labels have {seen:.2g} of the probability, and spellings of them that the "
            f"endpoint did not give may have {doubt:.2g} more: {cause}."
        )
        return Prediction(error=error, mass_seen=seen)
    return Prediction(tuple(least))
