"""Writes a command's result: a table for a person, and JSON for a program."""

import json
from pathlib import Path

import click
from rich.console import Console, RenderableType


def show(view: RenderableType | None, data: object, json_path: Path | None) -> None:
    to_stdout = str(json_path) == "-"
    if json_path is not None:
        text = json.dumps(data, indent=2, allow_nan=False)
        if to_stdout:
            click.echo(text)
        else:
            json_path.write_text(text + "\n")
    if view is not None:
        Console(stderr=to_stdout, markup=False, highlight=False, emoji=False).print(view)


def note(text: str) -> None:
    click.echo(text, err=True)
