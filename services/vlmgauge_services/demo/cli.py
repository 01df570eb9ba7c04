"""`vlmgauge demo`."""

import shlex
from pathlib import Path

import click

from vlmgauge._extras import require_server_extra
from vlmgauge.cli.output import note
from vlmgauge.cli.run import run
from vlmgauge.errors import SetupError
from vlmgauge.settings import load_settings
from vlmgauge_services.demo.questions import write_dataset

_RUN_FLAGS = (
    "--model HuggingFaceTB/SmolVLM-500M-Instruct --processor-option do_image_splitting=false "
    "--corruptions gaussian_noise,motion_blur,fog --severities 5"
)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--write-to",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write the questions and their images into this folder.",
)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def demo(write_to: Path | None, flags: tuple[str, ...]) -> int:
    """Score SmolVLM-500M on twelve built-in, model-labelled questions.

    FLAGS are passed on to `vlmgauge run`. The first use downloads the checkpoint, about 1 GB.
    """
    require_server_extra("`vlmgauge demo`")
    folder = write_to or load_settings().home / "demo"
    try:
        dataset = write_dataset(folder)
    except OSError as error:
        raise SetupError(f"Cannot write the demo's dataset to {folder}: {error}") from None
    if write_to:
        click.echo(dataset)
        return 0
    arguments = [*_RUN_FLAGS.split(), "--dataset", str(dataset), *flags]
    note("The demo's twelve questions are model-labelled, and too few to judge a checkpoint by.")
    note(f"$ vlmgauge run {shlex.join(arguments)}")
    exit_code: int = run.main(arguments, "vlmgauge run", standalone_mode=False)
    return exit_code
