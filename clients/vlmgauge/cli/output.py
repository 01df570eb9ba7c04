"""Writes a command's result: a table for a person, and JSON for a program."""

import json
import os
import sys
from pathlib import Path

import click
from rich.console import Console, RenderableType


def show(view: RenderableType | None, data: object, json_path: Path | None) -> None:
    to_stdout = str(json_path) == "-"
    if json_path is not None:
        text = json.dumps(data, indent=2, allow_nan=False)
        if to_stdout:
            _write(text, err=False)
        else:
            json_path.write_text(text + "\n")
    if view is not None:
        console = Console(stderr=to_stdout, markup=False, highlight=False, emoji=False)
        with console.capture() as captured:
            console.print(view, end="")
        _write(captured.get().rstrip("\n"), err=to_stdout)


def note(text: str) -> None:
    _write(text, err=True)


def _write(text: str, *, err: bool) -> None:
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err, color=True)
    except BrokenPipeError:
        # A reader that has had enough, as `head` does, must not change a verdict's exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
