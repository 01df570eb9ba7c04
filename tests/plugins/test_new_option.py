"""What one declaration of a run option gives."""

from typing import Annotated

import click
from click.testing import CliRunner
from pydantic import Field

from vlmgauge import RunSpec
from vlmgauge.cli.option_flags import flags_of, take
from vlmgauge.comparison import grid_of
from vlmgauge.core.conditions import CLEAN
from vlmgauge.core.options import Option, options_of
from vlmgauge.v1 import run_pb2
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.v1.model_pb2 import Checkpoint, ModelInfo
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun


class LaterSpec(RunSpec):
    top_k: Annotated[int, Field(ge=1), Option("How many to keep.", "N")] = 5
    owner: Annotated[str, Option("Whom to tell.", changes_cells=False)] = ""


def traces(spec):
    run = ResolvedRun(spec, ModelInfo(checkpoint=Checkpoint(digest="d")), Engine(), "")
    return run.condition_digest(CLEAN), grid_of(run.provenance("", "")), spec.digest


def test_it_moves_nothing_that_is_stored_until_it_is_used():
    first = traces(RunSpec(model="m", dataset="d"))

    def moved(**options):
        now = traces(LaterSpec(model="m", dataset="d", **options))
        return [new != old for new, old in zip(now, first, strict=True)]

    assert moved() == moved(top_k=5) == [False, False, False]
    assert moved(top_k=3) == [True, True, True]
    assert moved(owner="us") == [False, False, True]


def test_it_is_a_flag():
    @click.command()
    @flags_of(LaterSpec)
    def command(**flags):
        click.echo(take(flags, LaterSpec))

    def output(*words):
        return " ".join(CliRunner().invoke(command, words).output.split())

    assert output("--top-k", "3") == "{'top_k': 3}"
    assert "0 is not in the range x>=1" in output("--top-k", "0")
    assert "--top-k N How many to keep. [default: 5]" in output("--help")


def test_every_option_has_its_field_in_the_contract():
    assert {name for name, _, _ in options_of(RunSpec)} < {
        *run_pb2.RunSpec.DESCRIPTOR.fields_by_name
    }
