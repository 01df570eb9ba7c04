"""A program that was written against the last release keeps working."""

import sys
from types import ModuleType

import click
import pytest
from vlmgauge.settings import load_settings

from tests.release import commands, pins, python_api, wire


def lost(pinned, now):
    return sorted(set(pinned) - set(now))


def test_python_names_and_signatures():
    pinned = pins.read("python")
    assert python_api.breaks(pinned, python_api.describe(python_api.names_in(pinned))) == []


def test_modules_that_need_no_import_of_their_own():
    pinned = pins.read("plain_import")
    assert lost(pinned, python_api.reached_by_plain_import(pinned)) == []


def test_settings_variables():
    assert lost(pins.read("variables"), python_api.variables()) == []


def test_the_variable_that_names_the_settings_file(tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text("max_series = 7")
    monkeypatch.setenv("VLMGAUGE_CONFIG", str(tmp_path / "settings.toml"))
    assert load_settings().max_series == 7


def test_commands_and_flags():
    assert commands.breaks(pins.read("commands")) == []


def test_grpc_methods_and_fields():
    assert lost(pins.read("contract"), wire.contract()) == []


# The rest test the checks themselves, since one that sees nothing would pass for ever.

_PREAMBLE = """
from dataclasses import dataclass
from typing import Literal, TypedDict, Unpack
from pydantic import BaseModel
"""
_LIBRARY = """
LIMIT = 1
class Options(TypedDict, total=False):
    seed: int
def run(model, data, size=1, **options: Unpack[Options]): ...
class Spec(BaseModel):
    task: Literal["a"] = "a"
    @property
    def ended(self): ...
@dataclass
class Cell:
    item: str
class Client:
    def __init__(self):
        self.address = ""
    async def close(self): ...
class Fault(ValueError): ...
"""


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("LIMIT = 1", "LIMIT = 2", None),
        ('Literal["a"]', "str", None),
        ("size=1,", "size=1, more=2,", None),
        ("**options: Unpack[Options]", "seed=0", None),
        ("LIMIT = 1", "", "LIMIT: no longer so"),
        ("model, data", "data, model", "run(model): Positional parameter was moved"),
        ("size=1", "count=1", "run(size): Parameter was removed"),
        ("size=1", "size", "run(size): Parameter is now required"),
        ("size=1", "size=2", "run(size): Parameter default was changed"),
        ("seed: int", "pass", "run(seed): Parameter was removed"),
        (": Unpack[Options]", "", "run(seed): Parameter was removed"),
        ('= "a"', '= "b"', "Spec(task): Parameter default was changed"),
        ("task:", "kind:", "Spec.task: no longer so"),
        ("ended", "over", "Spec.ended: no longer so"),
        ("item: str", "item: str; more: int", "Cell(more): Parameter was added as required"),
        ("self.address", "self._address", "Client.address: no longer so"),
        ("async def", "def", "Client.close is async: no longer so"),
        ("ValueError", "Exception", "Fault extends ValueError: no longer so"),
    ],
)
def test_the_python_check_allows_moves_and_sees_breaks(old, new, fault, tmp_path, monkeypatch):
    def describe(home, source):
        """Defines the library in `home`, and serves it as `sample` as an import hook would."""
        (path := tmp_path / f"{home}.py").write_text(_PREAMBLE + source)
        module = ModuleType(f"vlmgauge.{home}")
        for name in (module.__name__, "sample"):
            monkeypatch.setitem(sys.modules, name, module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        names = ("LIMIT", "run", "Spec", "Cell", "Client", "Fault")
        return python_api.describe(f"sample:{name}" for name in names)

    pinned = describe("before", _LIBRARY)
    found = python_api.breaks(pinned, describe("after", _LIBRARY.replace(old, new)))
    assert f"sample:{fault}" in found if fault else found == []


@pytest.mark.parametrize(
    ("spelling", "changes", "fault"),
    [
        ("--task", {"type": str}, None),
        ("--task", {"type": click.Choice(["a"])}, "refuses b"),
        ("--task", {"required": True}, "is now required"),
        ("--task", {"multiple": False}, "multiple was True and is now None"),
        ("--task", {"type": None, "is_flag": True}, "values was 1 and is now 0"),
        ("--kind", {}, "is gone"),
    ],
)
def test_the_command_check_allows_free_text_and_sees_breaks(spelling, changes, fault):
    traits = {"type": click.Choice(["a", "b"]), "multiple": True}
    pinned = commands.describe(click.Command("x", params=[click.Option(["--task"], **traits)]))
    changed = click.Command("x", params=[click.Option([spelling], **traits | changes)])
    assert commands.breaks(pinned, changed)[:1] == ([f"vlmgauge --task: {fault}"] if fault else [])
