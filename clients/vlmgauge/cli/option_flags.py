"""Makes flags from the fields that are marked with `Option`, and reads their values back."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.options import Option, options_of
from vlmgauge.core.records import validate
from vlmgauge.core.specs import RunSpec
from vlmgauge.datasets import ReadOptions, read_excerpt
from vlmgauge.sdk.options import plain_fields

Decorator = Callable[[Any], Any]


def stacked(*flags: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def flags_of(record: type[BaseModel], *names: str, prefix: str = "") -> Decorator:
    """The record's options, or those that are named. One that is not given is passed as None."""
    flags = {name: _flag(prefix + name, field, it) for name, field, it in options_of(record)}
    return stacked(*(flags[name] for name in names or flags))


def take(flags: dict[str, Any], record: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Remove the record's options from a command's flags, and give those that were used."""
    taken = {name: flags.pop(prefix + name, None) for name, _, _ in options_of(record)}
    return plain_fields({name: it for name, it in taken.items() if it is not None}, record)


def _flag(name: str, field: FieldInfo, option: Option) -> Decorator:
    kind = next((one for one in get_args(field.annotation) if one is not type(None)), None)
    kind = kind if type(None) in get_args(field.annotation) else field.annotation
    is_plain = isinstance(field.default, str | int | float) and kind is not bool
    default = field.default if option.default is None and is_plain else option.default
    shown = "" if default in (None, "") else f"  [default: {default}]"
    attributes: dict[str, Any] = {"default": None, "metavar": option.metavar}
    if kind is bool:
        attributes["is_flag"] = True
    elif choices := option.choices or (get_origin(kind) is Literal and get_args(kind)):
        attributes["type"] = click.Choice(choices)
    elif kind is int:
        least, most = (_bound(field, name) for name in ("ge", "le"))
        attributes["type"] = int if least is most is None else click.IntRange(least, most)
    elif kind is float:
        attributes["type"] = float
    elif get_origin(kind) is dict:
        attributes |= {"multiple": True, "callback": _files if option.form == "file" else _pairs}
    elif option.form == "file":
        attributes["callback"] = _text_of
    elif option.form == "excerpt":
        attributes["callback"] = _ids_of
    elif option.form == "list":
        attributes["callback"] = _numbers if int in get_args(kind) else None
    elif get_origin(kind) is tuple:
        attributes |= {"multiple": True, "callback": lambda _, __, values: values or None}
    repeatable = " Repeatable." * attributes.get("multiple", False)
    flag = option.flag or f"--{name.replace('_', '-')}"
    return click.option(flag, name, help=option.help + repeatable + shown, **attributes)


def _bound(field: FieldInfo, name: str) -> int | None:
    return next((getattr(one, name) for one in field.metadata if hasattr(one, name)), None)


def _pairs(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str] | None:
    options: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not {parameter.metavar}.")
        if options.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given two values.")
    return options or None


def _files(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str | None] | None:
    paths = _pairs(context, parameter, pairs) or {}
    return {name: _text_of(context, parameter, path) for name, path in paths.items()} or None


def _text_of(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    if path is None:
        return None
    click.Path(exists=True, dir_okay=False).convert(path, parameter, context)
    try:
        # An editor's closing newline is no part of a prompt.
        return Path(path).read_text(encoding="utf-8-sig").removesuffix("\n")
    except UnicodeDecodeError:
        raise click.BadParameter(f"{path} is not UTF-8 text.") from None


def _ids_of(
    context: click.Context, parameter: click.Parameter, path: str | None
) -> tuple[str, ...] | None:
    if path is None:
        return None
    click.Path(exists=True, dir_okay=False).convert(path, parameter, context)
    if (excerpt := read_excerpt(path)) is None:
        raise click.BadParameter(f"{path} is not a file that a report exported.")
    return excerpt.ids


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list such as 1,3,5.") from None


seed_flag = flags_of(RunSpec, "seed")
judge_flags = flags_of(JudgeSpec, prefix="judge_")


def take_judges(flags: dict[str, Any]) -> JudgeSpec | None:
    """None if none of the judges' flags was given."""
    return validate(given, JudgeSpec) if (given := take(flags, JudgeSpec, "judge_")) else None


def as_options(flags: dict[str, Any]) -> Any:
    """The flags that were given as the SDK's keywords, those for reading in one record."""
    reading = ReadOptions(**take(flags, ReadOptions))
    return {name: it for name, it in flags.items() if it is not None} | {"read_options": reading}


def refuse_given(names: Collection[str], reason: str) -> None:
    """For flags that would have no effect."""
    context = click.get_current_context()
    for parameter in context.command.params:
        given = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if given and parameter.name in names:
            raise click.UsageError(f"{parameter.opts[-1]} {reason}.")
