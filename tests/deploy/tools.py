import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run(name, *arguments, text=None, **variables):
    return subprocess.run(
        [program(name), *map(str, arguments)],
        input=text,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


def output(name, *arguments, **options):
    result = run(name, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def free_ports(count):
    with ExitStack() as sockets:
        opened = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in opened]
