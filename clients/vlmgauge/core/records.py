"""The base of the typed results."""

import re
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from vlmgauge.core.errors import InputError

R = TypeVar("R")

UPLOAD_SCHEME = "upload://"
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


def validate(data: object, record_type: type[R]) -> R:
    """Build a record from plain data, or say in one line what is wrong with it."""
    try:
        record: R = _adapter(record_type).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as error:
        raise InputError("; ".join(map(_describe, error.errors()))) from None
    return record


@cache
def _adapter(record_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(record_type)


def _describe(fault: Any) -> str:
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
