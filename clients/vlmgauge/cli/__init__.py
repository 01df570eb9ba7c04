"""The `vlmgauge` command."""

import sys
from importlib import import_module
from importlib.metadata import entry_points

import click

from vlmgauge.core.errors import InputError, VlmgaugeError

_INTERRUPTED = 130
_BROKEN_PIPE = 141
_CRASHED = 4

_COMMANDS = {
    "baselines": "vlmgauge.cli.baselines:baselines",
    "cache": "vlmgauge.cli.storage:cache",
    "checkpoint": "vlmgauge.cli.storage:checkpoint",
    "compare": "vlmgauge.cli.compare:compare",
    "corrupt": "vlmgauge.cli.image:corrupt",
    "dataset": "vlmgauge.cli.dataset:dataset",
    "failures": "vlmgauge.cli.failures:failures",
    "gate": "vlmgauge.cli.gate:gate",
    "image": "vlmgauge.cli.image:image",
    "judge": "vlmgauge.cli.judge:judge",
    "leaderboard": "vlmgauge.cli.compare:leaderboard",
    "monitors": "vlmgauge.cli.monitors:monitors",
    "prune": "vlmgauge.cli.prune:prune",
    "rationales": "vlmgauge.cli.rationales:rationales",
    "report": "vlmgauge.cli.report:report",
    "run": "vlmgauge.cli.run:run",
    "runs": "vlmgauge.cli.runs:runs",
    "score": "vlmgauge.cli.compare:score",
    "select": "vlmgauge.cli.select:select",
}


class _Commands(click.Group):
    """Imports a command only when it is used. Those of the services come from entry points."""

    def _targets(self) -> dict[str, str]:
        plugins = entry_points(group="vlmgauge.commands")
        return {plugin.name: plugin.value for plugin in plugins} | _COMMANDS

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._targets())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (target := self._targets().get(cmd_name)) is None:
            return None
        module, _, name = target.partition(":")
        command: click.Command = getattr(import_module(module), name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vlmgauge")
def cli() -> None:
    """Tells you whether a vision-language checkpoint is still reliable.

    Exit codes: 0 done or passed, 1 regression, 2 bad usage or input, 3 inconclusive, 4 the run
    failed or is incomplete.
    """


def main() -> None:
    sys.exit(_exit_code())


def _exit_code() -> int:
    """Never 1 unless a command returns it: to CI, 1 means a regression."""
    try:
        code: int | None = cli(prog_name="vlmgauge", standalone_mode=False)
        return code or 0
    except click.ClickException as error:
        error.show()
        return InputError.exit_code
    except SystemExit as exiting:
        # click and rich exit with 1 when a pipe closes.
        return _BROKEN_PIPE if exiting.code else 0
    except VlmgaugeError as error:
        click.echo(f"Error: {error}", err=True)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except OSError as error:
        click.echo(f"Error: {error}", err=True)
        return _CRASHED
    except Exception as error:  # noqa: BLE001
        sys.excepthook(type(error), error, error.__traceback__)
        return _CRASHED
