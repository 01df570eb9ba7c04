"""Lends the flags of `vlmgauge run` to other commands, where they then mean the same."""

from collections.abc import Collection
from typing import Any

import click
from click.core import ParameterSource

from vlmgauge.cli.run import run
from vlmgauge.core.specs import Selection
from vlmgauge.datasets import ReadOptions

READING = tuple(ReadOptions.model_fields)
FILTERS = tuple(Selection.model_fields)
CHECKPOINT = ("revision", "adapter", "backend", "dtype", "processor_options", "max_side")


def flags_of_run(*names: str) -> list[click.Parameter]:
    by_name = {parameter.name: parameter for parameter in run.params}
    return [by_name[name] for name in names]


def refuse_given(names: Collection[str], reason: str) -> None:
    """For flags that would have no effect."""
    context = click.get_current_context()
    for parameter in context.command.params:
        given = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if given and parameter.name in names:
            raise click.UsageError(f"{parameter.opts[-1]} {reason}.")


def as_options(flags: dict[str, Any]) -> Any:
    """The flags that were given as the SDK's keywords, those for reading in one record."""
    reading = ReadOptions(**{name: flags[name] for name in READING})
    given = {name: it for name, it in flags.items() if it is not None and name not in READING}
    return given | {"read_options": reading}
