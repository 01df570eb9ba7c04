"""Names a judge's weights, for provenance."""

from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.v1.model_pb2 import Checkpoint


def weights_identity(model: Checkpoint | Instrument) -> str:
    # Only a hub's model has a revision. A folder's name says where it is, and not what it holds.
    return f"{model.name if model.revision else 'weights'}@{model.digest[:16]}"
