"""The flags that describe a run, which `run` and `gate` share."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import click

from vlmgauge.cli.dataset import describe_dataset
from vlmgauge.cli.flags import OutputOption, OutputPath, json_flag, server_flag
from vlmgauge.cli.option_flags import flags_of, judge_flags, stacked, take, take_judges
from vlmgauge.cli.output import note
from vlmgauge.cli.report import report_flag
from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.records import validate
from vlmgauge.core.runs import check_baseline_name
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.datasets import Dataset, ReadOptions, load_dataset, read_excerpt
from vlmgauge.sdk.connection import check_names
from vlmgauge.sdk.options import RunOptions, open_spec, reading_of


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
    publish_token: str | None
    publish_tls_ca: str | None
    dry_run: bool

    def open_dataset(self) -> AbstractContextManager[Dataset | str]:
        if excerpt := read_excerpt(self.dataset):
            if self.read_options != reading_of(self.options):
                raise click.UsageError("An excerpt's items have been read already.")
            note(f"{self.dataset}: an excerpt of {len(excerpt.ids):,} items.")
            return nullcontext(self.dataset)
        dataset = load_dataset(self.dataset, self.read_options)
        note(describe_dataset(dataset))
        return dataset


_FLAGS: Callable[[Any], Any] = stacked(
    click.option("--model", required=True, metavar="M", help="A hub name or a folder."),
    click.option("--dataset", required=True, metavar="D", help="A file, folder, zip or hub name."),
    flags_of(RunSpec),
    judge_flags,
    flags_of(EditorSpec, prefix="editor_"),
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
    click.option("--publish-token", help="That evaluator's token. Or set VLMGAUGE_PUBLISH_TOKEN."),
    click.option(
        "--publish-tls-ca",
        type=click.Path(exists=True, dir_okay=False),
        help="The authority that signed that evaluator's certificate, as PEM.",
    ),
    click.option(
        "--dry-run",
        is_flag=True,
        help="Only check everything, and say what the run would cost and could show.",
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
    flags_of(ReadOptions),
    flags_of(Selection),
)


def run_flags(command: Callable[..., int]) -> Callable[..., int]:
    """Add the flags, and pass them to the command as its first argument, a `RunRequest`."""

    @functools.wraps(command)
    def with_request(**flags: Any) -> int:
        chosen = take(flags, EditorSpec, "editor_")
        editor = validate(chosen, EditorSpec) if chosen else None
        parts: dict[str, object] = {"judges": take_judges(flags), "editor": editor}
        parts["request_id"] = flags.pop("request_id", None)
        given = take(flags, RunSpec) | take(flags, Selection) | {"resume": True}
        options = cast(RunOptions, given | {name: it for name, it in parts.items() if it})
        reading = reading_of({**options, "read_options": ReadOptions(**take(flags, ReadOptions))})
        flags |= {"read_options": reading, "options": options}
        request = RunRequest(**{name: flags.pop(name, None) for name in RunRequest.__annotations__})
        # Reading a large dataset takes a while, so a mistake in the flags is refused first.
        spec = open_spec(request.model, options)
        if request.server is None:
            check_names(spec)
        if request.publish_to and request.publish_to == request.server:
            raise click.UsageError("--publish names the server that makes the run. Leave it out.")
        if (request.publish_token or request.publish_tls_ca) and not request.publish_to:
            raise click.UsageError("--publish-token and --publish-tls-ca need --publish.")
        if request.promote_as is not None:
            check_baseline_name(request.promote_as)
        return command(request, **flags)

    decorated: Callable[..., int] = _FLAGS(with_request)
    return decorated
