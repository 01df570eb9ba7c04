"""The base of the typed results."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable result whose fields match, by name, those of a message in the contract."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())
