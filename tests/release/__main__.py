"""`make pin-release`: takes this tree as the release that later ones must stay true to."""

import os
import tempfile
from pathlib import Path

import vlmgauge
from tests.release import commands, homes, pins, python_api, recording, wire


def main(scratch):
    # A name of the last release that is now only an alias is not found by walking the package.
    names = python_api.public_names() | python_api.names_in(pins.read("python"))
    pins.write("python", python_api.describe(names))
    modules = sorted(
        name.split(".")[1] for name in names if name.count(".") == 1 and ":" not in name
    )
    pins.write("plain_import", python_api.reached_by_plain_import(modules))
    pins.write("variables", python_api.variables())
    pins.write("commands", commands.describe(), inline=True)
    pins.write("contract", wire.contract())

    # What a release once stored must open for good, so its folder is never written again.
    if not (release := homes.STORED / vlmgauge.__version__).exists():
        recording.record(release, scratch)
    with homes.real_server(release, scratch / "scraped") as server:
        pins.write("routes", wire.routes(server))
        pins.write("metrics", wire.metrics(server), inline=True)


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith("VLMGAUGE_")]:
        del os.environ[variable]
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
