"""The flags that describe a run, which `run` and `gate` share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import click

from vlmgauge.cli.dataset import dataset_options, describe_dataset
from vlmgauge.cli.flags import (
    OutputOption,
    OutputPath,
    json_flag,
    key_values,
    read_template,
    seed_flag,
    server_flag,
    stacked,
)
from vlmgauge.cli.output import note
from vlmgauge.cli.persuasion_flags import persuasion_flags, take_instruments
from vlmgauge.cli.report import report_flag
from vlmgauge.core.runs import check_baseline_name
from vlmgauge.datasets import Dataset, ReadOptions, load_dataset
from vlmgauge.sdk.options import RunOptions, build_spec


@dataclass(frozen=True)
class RunRequest:
    model: str
    dataset: str
    read_options: ReadOptions
    options: RunOptions
    server: str | None
    json_path: Path | None
    predictions_path: Path | None
    report_path: Path | None
    promote_as: str | None
    publish_to: str | None

    def open_dataset(self) -> Dataset:
        dataset = load_dataset(self.dataset, self.read_options)
        note(describe_dataset(dataset))
        return dataset


def _severities(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list such as 1,3,5.") from None


def _template(context: click.Context, parameter: click.Parameter, path: Path | None) -> str | None:
    return read_template(path) if path else None


_FLAGS: Callable[[Any], Any] = stacked(
    click.option("--model", required=True, metavar="M", help="A hub name or a folder."),
    click.option("--dataset", required=True, metavar="D", help="A file, folder, zip or hub name."),
    click.option("--task", type=click.Choice(["robustness", "persuasion"]), default="robustness"),
    click.option(
        "--corruptions",
        metavar="NAMES",
        help="Names with commas between, such as fog,snow; or all, or none.  "
        "[default: all, and none for persuasion]",
    ),
    click.option(
        "--severities", default="1,2,3,4,5", show_default=True, metavar="LIST", callback=_severities
    ),
    seed_flag,
    click.option("--revision", metavar="NAME", help="A hub branch, tag or commit."),
    click.option("--adapter", metavar="A", help="A PEFT adapter to apply to the model."),
    click.option(
        "--backend",
        type=click.Choice(["auto", "transformers", "vllm"]),
        help="What runs the checkpoint.  [default: auto]",
    ),
    click.option(
        "--dtype",
        type=click.Choice(["float32", "bfloat16", "float16"]),
        help="The default depends on the device.",
    ),
    click.option(
        "--processor-option",
        "processor_options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=key_values,
        help="An option of the checkpoint's processor. Repeatable.",
    ),
    click.option(
        "--answer-prefix",
        metavar="TEXT",
        help="The text after which the option letters are read. By default it is found.",
    ),
    click.option(
        "--prompt-file",
        "prompt",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        callback=_template,
        help="A prompt template with {question}, {options} and {hint}.",
    ),
    click.option(
        "--max-side",
        type=click.IntRange(min=1),
        metavar="PIXELS",
        help="Shrink larger images to this longest side, before any corruption.",
    ),
    click.option(
        "--engine",
        type=click.Choice(["fast", "reference"]),
        help="The corruption engine.  [default: fast]",
    ),
    persuasion_flags,
    click.option("--line", metavar="NAME", help="The model line that the checkpoint belongs to."),
    click.option("--no-cache", is_flag=True, help="Compute every cell anew."),
    click.option("--request-id", metavar="ID", help="The same id gives the same run back."),
    click.option(
        "--promote",
        "promote_as",
        metavar="NAME",
        help="If all goes well, complete the grid and make the run this named baseline.",
    ),
    click.option(
        "--publish",
        "publish_to",
        metavar="ADDRESS",
        help="Send the finished run to this evaluator, for its Prometheus figures.",
    ),
    click.option(
        "--predictions",
        "predictions_path",
        cls=OutputOption,
        type=OutputPath(),
        help="Write the cells as JSON Lines, or as .csv or .parquet.",
    ),
    report_flag,
    json_flag,
    server_flag,
    dataset_options,
)


def run_flags(command: Callable[..., int]) -> Callable[..., int]:
    """Add the flags, and pass them to the command as its first argument, a `RunRequest`."""

    @functools.wraps(command)
    def with_request(**flags: Any) -> int:
        own: dict[str, Any] = {name: flags.pop(name, None) for name in RunRequest.__annotations__}
        given = {name: flags.pop(name, None) for name in RunOptions.__annotations__}
        given |= take_instruments(flags)
        given |= dict(flags.pop("selection")) | {"resume": True}
        options = cast(RunOptions, {name: it for name, it in given.items() if it is not None})
        own["options"] = options
        request = RunRequest(**own)
        # Reading a large dataset takes a while, so a mistake in the flags is refused first.
        build_spec(request.model, options)
        if request.publish_to and request.publish_to == request.server:
            raise click.UsageError("--publish names the server that makes the run. Leave it out.")
        if request.promote_as is not None:
            check_baseline_name(request.promote_as)
        return command(request, **flags)

    decorated: Callable[..., int] = _FLAGS(with_request)
    return decorated
