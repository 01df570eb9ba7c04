"""Which faults end a run, and which cost it one cell."""

from vlmgauge.core.errors import (
    AccessError,
    AuthenticationError,
    ModelError,
    PluginError,
    SetupError,
    StateError,
    StorageError,
    UnavailableError,
    VlmgaugeError,
)
from vlmgauge.v1.model_pb2 import Prediction

# These would strike every cell alike.
_FATAL = (
    AccessError,
    AuthenticationError,
    ModelError,
    PluginError,
    SetupError,
    StateError,
    StorageError,
    UnavailableError,
)


def cell_fault(error: VlmgaugeError) -> str:
    """The error in words for its cell, unless it must end the run: then it is raised."""
    if isinstance(error, _FATAL):
        raise error
    return str(error) or repr(error)


def prediction_fault(prediction: Prediction, option_count: int) -> str | None:
    """Why a prediction cannot be used. Whatever passes here is cached for good."""
    if prediction.error:
        return prediction.error
    probs = list(prediction.probs)
    is_distribution = abs(sum(probs) - 1) < 1e-6 and min(probs) >= 0
    if len(probs) != option_count or not is_distribution or not prediction.option_mass >= 0:
        return f"The model service sent {probs} as the probabilities of {option_count} options."
    return None
