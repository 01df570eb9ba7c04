"""Reads and writes the files in pinned/."""

from pathlib import Path

import yaml

_FOLDER = Path(__file__).with_name("pinned")
_HEADER = "# Written by `make pin-release`. Later versions must keep all of this.\n"


def read(name):
    path = _FOLDER / f"{name}.yaml"
    return yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def write(name, data, *, inline=False):
    """One entry a line, so that a diff shows what a release adds. `inline` is for nested ones."""
    text = yaml.safe_dump(
        data, sort_keys=False, width=10**6, default_flow_style=None if inline else False
    )
    (_FOLDER / f"{name}.yaml").write_text(_HEADER + text)
