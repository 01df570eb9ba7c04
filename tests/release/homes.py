"""Starts the services on a copy of the home that a release wrote."""

import dataclasses
import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from packaging.version import Version
from pydantic import TypeAdapter

from tests.persuasion.fakes import Bench
from tests.stack.in_process import InProcessStack
from tests.stack.processes import ProcessStack

STORED = Path(__file__).with_name("stored")
RELEASES = sorted(STORED.glob("*/"), key=lambda folder: Version(folder.name))


def read_json(path):
    return json.loads(path.read_text())


def plain(value):
    """Records and dataclasses as JSON would hold them."""
    return TypeAdapter(Any).dump_python(value, mode="json")


def restore(release, home):
    shutil.copytree(release / "home" / "blobs", home / "blobs")
    with closing(sqlite3.connect(home / "store.db")) as database:
        database.executescript((release / "home" / "store.sql").read_text())
    return home


@contextmanager
def fake_stack(release, home, **settings):
    """With the release's checkpoints, which go by bare names so that no path is ever stored."""
    with closing(InProcessStack(home=home, **settings)) as stack:
        backend = stack.backend
        resolve, load_chooser = backend.resolve, backend.load
        Bench(backend)
        load_persuaded = backend.load

        def located(checkpoint):
            name = str(release / "checkpoints" / checkpoint.name)
            return dataclasses.replace(checkpoint, name=name)

        def load(checkpoint):
            has_role = "role" in read_json(Path(located(checkpoint).name, "weights.json"))
            return (load_persuaded if has_role else load_chooser)(located(checkpoint))

        backend.resolve, backend.load = lambda checkpoint: resolve(located(checkpoint)), load
        yield stack


def real_server(release, home):
    """The three services as they are deployed, for what only HTTP shows. No model is loaded."""
    return ProcessStack(
        "vlmgauge_services.model.bento",
        {"PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_OFFLINE": "1"},
        home=restore(release, home),
        # Otherwise the stored monitor would start a run, once its time has come.
        embedded=True,
    )
