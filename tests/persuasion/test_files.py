"""Rationales and evidence in predictions files, and edited images in datasets."""

import csv
import json
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vlmgauge
from tests.metrics.synthetic import persuasion_cell
from tests.persuasion.fakes import picture
from vlmgauge.core.cells import Evidence, Trial
from vlmgauge.core.edits import Box, EditOutcome, EditPlan
from vlmgauge.core.items import ImageRef
from vlmgauge.core.judges import Claim, Judgement
from vlmgauge.datasets import dataset_digest
from vlmgauge.metrics import RunningMetrics, summarize


def judged(text):
    image = ImageRef("a" * 64, 4, 3, "b" * 64)
    evidence = Evidence(
        image=image,
        consistency=Judgement(reason=text, transient=True),
        groundedness=Judgement(
            passed=False, claims=[Claim(text=text, supported=False, probability=0.1)]
        ),
        edit=EditOutcome(
            plan=EditPlan(element=text, action="remove"),
            region=[Box(left=0, top=0, right=1, bottom=2)],
        ),
        edited=Trial(image=image, margin=-1 / 3, rationale=text, truncated=True),
    )
    texts = dict.fromkeys(("message", "rationale", "consistency_gap"), text)
    return replace(persuasion_cell("p", "yes", 1.0), evidence=evidence, truncated=False, **texts)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@settings(max_examples=15)
@given(text=st.text())
@example(text='=HYPERLINK("x")\r\n<script>\'\0')
@example(text="long " * 40_000)
def test_text_round_trips_exactly(tmp_path_factory, suffix, text):
    path = tmp_path_factory.mktemp("files") / f"run.{suffix}"
    vlmgauge.write_predictions(vlmgauge.Predictions([judged(text)]), path)
    assert vlmgauge.read_predictions(path).cells == [judged(text)]


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t="])
def test_a_rationale_is_no_formula(tmp_path, start):
    vlmgauge.write_predictions(vlmgauge.Predictions([judged(f"{start}1+1")]), tmp_path / "a.csv")
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert row["rationale"] == row["message"] == row["consistency_gap"] == f"'{start}1+1"
    assert row["evidence"].startswith("{")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"evidence": {"edited": {"margin": 1}}}, "its evidence cannot be read .edited.image"),
        (
            {"evidence": {"image": {"sha256": "a" * 64, "width": 1, "height": 1, "blob": "../x"}}},
            "64 lower-case",
        ),
        ({"evidence": {"consistency": {"score": float("nan")}}}, "not all finite"),
        ({"evidence": "text"}, "not a JSON object"),
        ({"supported_share": 1.5}, "not from 0 to 1"),
    ],
)
def test_broken_evidence_is_named(tmp_path, fields, message):
    (tmp_path / "a").write_text(json.dumps({"item": "p", "answer": "yes", "margin": 1} | fields))
    with pytest.raises(vlmgauge.InputError, match=f"line 1.*{message}"):
        vlmgauge.read_predictions(tmp_path / "a")


def test_running_and_final_figures_agree():
    fields = [
        {"consistent": True, "describes_only": False, "supported_share": 1.0, "grounded": True},
        {"consistent": False, "describes_only": True, "supported_share": 0.5, "grounded": False},
        {"edited_margin": 1.0, "consistent": True, "describes_only": False},
        {"edited_margin": 1.0, "control_margin": -3.0},
    ]
    cells = [replace(persuasion_cell(f"p{n}", "no", -1.0), **it) for n, it in enumerate(fields)]
    running, final = RunningMetrics(), summarize(cells).metrics
    for cell in cells:
        running.add(cell)
    for name, value in {"consistency": 2 / 3, "groundedness": 0.5, "sensitivity": 3}.items():
        assert running.snapshot()[name].value == final[name].value == pytest.approx(value)
    assert final["describes_only_rate"].value == pytest.approx(1 / 3)
    assert final["supported_claim_share"].value == 0.75


@pytest.fixture
def load(tmp_path):
    for number in range(4):
        picture(number).save(tmp_path / f"{number}.png")

    def read(table=None, **fields):
        row = {"id": "p", "image": "0.png", "message": "Play", "answer": "yes"} | fields
        (tmp_path / "items").write_text(table or json.dumps(row))
        with vlmgauge.load_dataset(tmp_path / "items") as dataset:
            return dataset.items[0]

    return read


def test_a_dataset_supplies_edits_in_any_table(load):
    item = load(
        edited_image=["1.png", "2.png"],
        control_image=[None, "3.png"],
        edited_element=["ball", "sky"],
    )
    assert [(edit.element, bool(edit.control)) for edit in item.edits] == [
        ("ball", False),
        ("sky", True),
    ]
    assert len({image.sha256 for image in item.all_images}) == 4
    assert item == load(
        "ID;Image;Message;Answer;Edited image;Control image;Edited element\n"
        "p;0.png;Play;Yes;['1.png', '2.png'];['', '3.png'];['ball', 'sky']\n"
    )
    variants = [load(), load(edited_image="1.png"), load(edited_image="2.png"), item]
    assert len({dataset_digest([one]) for one in variants}) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"edited_image": "gone.png"}, "'gone.png' is not"),
        ({"edited_image": "items"}, "Image 'items'"),
        ({"control_image": "1.png"}, "0 in edited_image, but 1 in control_image"),
        ({"edited_image": ["1.png", "2.png"], "edited_element": "ball"}, "but 1 in edited_element"),
        ({"edited_image": ["1.png", None]}, "An entry of edited_image is empty"),
        ({"edited_image": "0.png"}, "same pixels as the original"),
        ({"edited_image": "1.png", "control_image": "1.png"}, "same pixels as its edited image"),
    ],
)
def test_a_broken_edit_names_its_row(load, fields, message):
    with pytest.raises(vlmgauge.DatasetError, match=f"id 'p'.*{message}"):
        load(**fields)
