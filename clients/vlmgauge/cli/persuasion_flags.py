"""The flags of `run` and `gate` that only the persuasion task has."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from vlmgauge.cli.flags import key_values, read_template, stacked
from vlmgauge.cli.judge_flags import judge_flags, judge_spec_from
from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.modes import (
    DEFAULT_RATIONALE_TOKENS,
    FAITHFULNESS,
    MODES,
    REASON_THEN_DECIDE,
)
from vlmgauge.core.records import validate
from vlmgauge.sdk.options import checkpoint_name

_EDITOR_FLAGS = {
    "editor_kind": "kind",
    "editor_model": "model",
    "editor_options": "options",
    "editor_detector": "detector",
    "editor_searcher": "searcher",
}


def _replacements(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str] | None:
    readable = click.Path(exists=True, dir_okay=False)
    paths = {
        name: Path(str(readable.convert(path, parameter, context)))
        for name, path in key_values(context, parameter, pairs).items()
    }
    return {name: read_template(path) for name, path in paths.items()} or None


replace_prompt_flag: Callable[[Any], Any] = click.option(
    "--replace-prompt",
    "prompts",
    multiple=True,
    metavar="NAME=FILE",
    callback=_replacements,
    help="Persuasion: replace a prompt of the task, a judge or the editor. Repeatable.",
)
persuasion_flags: Callable[[Any], Any] = stacked(
    click.option(
        "--modes",
        metavar="NAMES",
        help=f"Persuasion: all, or some of {', '.join(MODES)}, with commas between.  "
        f"[default: {REASON_THEN_DECIDE}]",
    ),
    click.option(
        "--faithfulness",
        metavar="NAMES",
        help=f"Persuasion: all, none, or some of {', '.join(FAITHFULNESS)}.  [default: all]",
    ),
    click.option(
        "--rationale-tokens",
        type=click.IntRange(min=1),
        metavar="N",
        help=f"Persuasion: the longest rationale.  [default: {DEFAULT_RATIONALE_TOKENS}]",
    ),
    replace_prompt_flag,
    judge_flags,
    click.option(
        "--editor",
        "editor_kind",
        type=click.Choice(["inpaint", "diffusers", "endpoint", "dataset"]),
        help="What makes the edited images for sensitivity.  [default: inpaint]",
    ),
    click.option("--editor-model", metavar="M", help="The diffusers or endpoint editor's model."),
    click.option(
        "--editor-option",
        "editor_options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=key_values,
        help="An argument of each call to that model. Repeatable.",
    ),
    click.option("--editor-detector", metavar="M", help="The detector that locates objects."),
    click.option("--editor-searcher", metavar="M", help="The SigLIP model that locates the rest."),
)


def take_instruments(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the judges' and the editor's flags, and give the run options that they make."""
    editor = {field: value for flag, field in _EDITOR_FLAGS.items() if (value := flags.pop(flag))}
    for field in editor.keys() & {"model", "detector", "searcher"}:
        editor[field] = checkpoint_name(editor[field])
    return {
        "judges": judge_spec_from(flags),
        "editor": validate(editor, EditorSpec) if editor else None,
    }
