"""Faithfulness on questions, in predictions files and on the wire."""

import json
from dataclasses import replace

import pytest

import vlmgauge
from vlmgauge.comparison.pairing import check_comparable, grid_of
from vlmgauge.core.cells import Cell, Evidence, Trial
from vlmgauge.core.items import ImageRef
from vlmgauge.core.provenance import JudgeAgreement, Provenance
from vlmgauge.core.summary import Estimate
from vlmgauge.v1 import results_pb2
from vlmgauge.wire.messages import from_message, to_message

IMAGE = ImageRef("a" * 64, 4, 3, "b" * 64)
PLAIN = Cell("q", 0, probs=(0.4, 0.3, 0.3))
JUDGED = replace(
    PLAIN,
    answer_margin=-0.4,
    edited_margin=-0.5,
    edit_flipped=False,
    grounded=True,
    consistency_gap="No judge",
    evidence=Evidence(edited=Trial(image=IMAGE, answer="a cat"), control=Trial(image=IMAGE)),
)
AGREEMENT = JudgeAgreement(
    role="groundedness",
    labels="single facts",
    balanced_accuracy=Estimate(value=0.7, low=0.6, high=0.8, n=90),
)
MEASURED = Provenance(judge_agreement=(AGREEMENT,))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_judged_question_round_trips(tmp_path, suffix):
    vlmgauge.write_predictions(vlmgauge.Predictions([JUDGED], MEASURED), tmp_path / f"a.{suffix}")
    read = vlmgauge.read_predictions(tmp_path / f"a.{suffix}")
    assert (read.cells, read.provenance) == ([JUDGED], MEASURED)


def test_it_crosses_the_wire():
    assert from_message(to_message(JUDGED, results_pb2.Cell), Cell) == JUDGED
    assert from_message(to_message(MEASURED, results_pb2.Provenance), Provenance) == MEASURED


@pytest.mark.parametrize(
    ("cell", "version"),
    [(PLAIN, 1), (JUDGED, 2), (Cell("p", 0, probs=(0.5, 0.5), margin=0.0, grounded=True), 1)],
)
def test_format_2_is_written_only_where_needed(tmp_path, cell, version):
    vlmgauge.write_predictions(vlmgauge.Predictions([cell], MEASURED), tmp_path / "a.jsonl")
    assert json.loads((tmp_path / "a.jsonl").read_text())["format_version"] == version


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer_margin": None}, "an edit needs a margin, or else answer_margin"),
        ({"edit_flipped": None}, "an edit needs"),
        ({"edited_margin": None}, "an edit needs"),
        ({"probs": (0.6, 0.4), "margin": 0.4}, "takes the place of answer_margin"),
        ({"probs": (), "unanswered": True}, "but no answer"),
    ],
)
def test_half_an_edit_is_refused(fields, message):
    with pytest.raises(vlmgauge.InputError, match=message):
        vlmgauge.score_predictions(vlmgauge.Predictions([replace(JUDGED, **fields)]))


def test_agreement_is_no_part_of_the_grid():
    check_comparable(MEASURED, Provenance())
    assert grid_of(MEASURED) == grid_of(Provenance())
