"""Converts between typed records and the contract's messages, by field name.

The two differ in five ways only: `STATE_RUNNING` is `"running"`, a timestamp is a datetime, a
message that exists just to nest one map inside another is that map, the name of a plug-in's editor
has a field of its own, since the contract's editor kinds are an enum, and an `answer` of None is
the flag `no_answer`, since on the wire an absent `answer` is 0.
"""

import dataclasses
from collections.abc import Mapping
from datetime import UTC
from typing import Any, TypeVar

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from pydantic import BaseModel

from vlmgauge.core.edits import BUILT_IN_EDITORS
from vlmgauge.core.errors import ImageError, InputError
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import validate
from vlmgauge.v1 import editing_pb2, image_pb2

R = TypeVar("R")
M = TypeVar("M", bound=Message)


def to_message(record: object, message_type: type[M]) -> M:
    message = message_type()
    try:
        _fill(message, record)
    except ValueError as error:
        # Such as a number past 32 bits, or text that is not valid Unicode.
        raise InputError(f"A value cannot be sent in {message.DESCRIPTOR.name}: {error}") from None
    return message


def from_message(message: Message, record_type: type[R]) -> R:
    return validate(_plain(message), record_type)


def is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def _nested_map(message: Message) -> str | None:
    fields = message.DESCRIPTOR.fields
    return fields[0].name if len(fields) == 1 and is_map(fields[0]) else None


def _enum_prefix(field: Any) -> str:
    return str(field.enum_type.values[0].name).removesuffix("UNSPECIFIED")


def _plain(message: Message) -> Any:
    if isinstance(message, Timestamp):
        return message.ToDatetime(tzinfo=UTC)
    data: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if is_map(field):
            data[field.name] = {
                key: _plain(entry) if isinstance(entry, Message) else entry
                for key, entry in sorted(value.items())
            }
        elif field.is_repeated:
            data[field.name] = [_plain_value(field, entry) for entry in value]
        elif field.has_presence:
            if message.HasField(field.name):
                data[field.name] = _plain_value(field, value)
        elif field.type != FieldDescriptor.TYPE_ENUM or value:
            data[field.name] = _plain_value(field, value)
    if isinstance(message, editing_pb2.EditorSpec) and message.plugin:
        data["kind"] = message.plugin
    if data.pop("no_answer", False):
        data["answer"] = None
    return data[name] if (name := _nested_map(message)) else data


def _plain_value(field: Any, value: Any) -> Any:
    if field.type == FieldDescriptor.TYPE_ENUM:
        if value not in field.enum_type.values_by_number:
            raise InputError(f"{field.name}: this version of vlmgauge knows no value {value}.")
        name = field.enum_type.values_by_number[value].name
        return name.removeprefix(_enum_prefix(field)).lower()
    return _plain(value) if isinstance(value, Message) else value


def _fields_of(record: Any) -> Mapping[str, Any]:
    if isinstance(record, BaseModel):
        computed = {name: getattr(record, name) for name in type(record).model_computed_fields}
        return dict(record) | computed
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    fields: Mapping[str, Any] = record._asdict() if isinstance(record, tuple) else record  # type: ignore[attr-defined]
    return fields


def _fill(message: Message, record: Any) -> None:
    message.SetInParent()
    if isinstance(message, Timestamp):
        message.FromDatetime(record)
        return
    fields = {name: record} if (name := _nested_map(message)) else _fields_of(record)
    if isinstance(message, editing_pb2.EditorSpec) and fields["kind"] not in BUILT_IN_EDITORS:
        fields = {**fields, "kind": "plugin", "plugin": fields["kind"]}
    if fields.get("answer", 0) is None and "no_answer" in message.DESCRIPTOR.fields_by_name:
        fields = {**fields, "no_answer": True}
    for name, value in fields.items():
        if value is None:
            continue
        field: Any = message.DESCRIPTOR.fields_by_name[name]
        target = getattr(message, name)
        if is_map(field):
            if field.message_type.fields_by_name["value"].message_type is None:
                target.update(value)
            else:
                for key, entry in value.items():
                    _fill(target[key], entry)
        elif field.is_repeated and field.message_type is not None:
            for entry in value:
                _fill(target.add(), entry)
        elif field.is_repeated:
            target.extend(value)
        elif field.message_type is not None:
            _fill(target, value)
        elif field.type == FieldDescriptor.TYPE_ENUM:
            number = field.enum_type.values_by_name[_enum_prefix(field) + value.upper()].number
            setattr(message, name, number)
        else:
            setattr(message, name, value)


def pixels_to_message(pixels: Pixels) -> image_pb2.RawImage:
    height, width = pixels.shape[:2]
    return image_pb2.RawImage(width=width, height=height, rgb=pixels.tobytes())


def pixels_from_message(image: image_pb2.RawImage) -> Pixels:
    """A read-only view of the message's pixels."""
    rgb = image.rgb
    if not rgb or len(rgb) != image.width * image.height * 3:
        raise ImageError(
            f"A raw image of {image.width}×{image.height} pixels came with {len(rgb)} bytes. "
            "It needs at least one pixel, and three bytes for each."
        )
    return np.frombuffer(rgb, np.uint8).reshape(image.height, image.width, 3)
