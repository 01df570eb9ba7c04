"""The `vlmgauge` command."""

import sys
from importlib import import_module
from importlib.metadata import entry_points

import click

from vlmgauge.errors import VlmgaugeError

_INTERRUPTED = 130
_CRASHED = 4

_COMMANDS = {
    "baselines": "vlmgauge.cli.baselines:baselines",
    "cache": "vlmgauge.cli.cache:cache",
    "compare": "vlmgauge.cli.compare:compare",
    "dataset": "vlmgauge.cli.dataset:dataset",
    "gate": "vlmgauge.cli.gate:gate",
    "leaderboard": "vlmgauge.cli.compare:leaderboard",
    "run": "vlmgauge.cli.run:run",
    "runs": "vlmgauge.cli.runs:runs",
    "score": "vlmgauge.cli.score:score",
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
    try:
        sys.exit(cli(prog_name="vlmgauge", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        # click gives some faults of usage the code 1, which CI would read as a regression.
        sys.exit(2)
    except VlmgaugeError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(_INTERRUPTED)
    except OSError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(_CRASHED)
    except Exception as error:  # noqa: BLE001
        # A bug keeps its traceback, but not Python's exit code 1, for the same reason.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(_CRASHED)
