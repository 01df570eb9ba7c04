"""The base of the typed results."""

import re
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from vlmgauge.errors import InputError

_URL_WITH_KEY = re.compile(r"https?://([^/#]*@|[^#]*\?)", re.IGNORECASE)


class Record(BaseModel):
    """An immutable result whose fields match, by name, those of a message in the contract."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


def is_endpoint(name: str) -> bool:
    """Whether a model's name is that of a model at an OpenAI-compatible endpoint."""
    return name.lower().startswith(("http://", "https://"))


def _refuse_keys(name: str) -> str:
    if _URL_WITH_KEY.match(name):
        raise InputError(
            "An endpoint's address is stored with the run, so it may hold no user, password or "
            "query. Its key goes in VLMGAUGE_ENDPOINT_KEYS."
        )
    return name


ModelName: TypeAlias = Annotated[str, Field(min_length=1), AfterValidator(_refuse_keys)]
