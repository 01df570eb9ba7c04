"""The file that the explorer exports, run again."""

import itertools
import json

import pytest

import vlmgauge
from tests.stack.in_process import InProcessStack
from tests.stack.samples import GRID
from vlmgauge import DatasetError, InputError, ReadOptions
from vlmgauge.datasets import read_excerpt
from vlmgauge.sdk.stored_items import list_items
from vlmgauge.v1.report_pb2 import ListItemsRequest, ListItemsResponse


@pytest.fixture
def stack(tmp_path):
    running = InProcessStack(home=tmp_path / "home")
    yield running
    running.close()


@pytest.fixture
def excerpt(tmp_path):
    def write(dataset, ids=("q4", "q1")):
        fields = {"excerpt_of": "questions", "dataset": dataset, "ids": ids}
        (tmp_path / "excerpt.json").write_text(json.dumps(fields, indent=1), "utf-8-sig")
        return tmp_path / "excerpt.json"

    return write


def test_its_items_give_the_cells_that_they_gave_before(
    stack, command, fake_checkpoint, questions, excerpt
):
    whole = stack.client.run(fake_checkpoint, questions, **GRID)
    before = {c for c in stack.client.predictions(whole.id).cells if c.item in ("q1", "q4")}
    path = excerpt(whole.spec.dataset)
    flags = ("--corruptions", GRID["corruptions"], "--severities", "1,5", "--json", "-")
    flags += ("--model", fake_checkpoint, "--server", stack.addresses["evaluator"])
    for source in (("--dataset", path), ("--dataset", questions, "--items", path)):
        again = stack.client.get_run(command("run", *source, *flags).json["run"])
        assert set(stack.client.predictions(again.id).cells) == before
        assert again.summary.cells.cached == 10
    refused = command("run", "--dataset", path, "--unlabelled", *flags)
    assert (refused.code, "read already" in refused.err) == (2, True)


@pytest.mark.parametrize("dataset", ["ds-elsewhere", ""])
def test_without_its_store_it_says_how_to_run_it(stack, fake_checkpoint, excerpt, dataset):
    with pytest.raises(DatasetError, match=r"dataset 'questions'.*own file, with --items"):
        stack.client.run(fake_checkpoint, excerpt(dataset))


def test_it_is_known_with_its_keys_in_any_order(tmp_path):
    ids = tuple(f"q{number}" for number in range(5000))
    path = tmp_path / "excerpt.json"
    for fields in itertools.permutations([("excerpt_of", "x"), ("dataset", ""), ("ids", ids)]):
        path.write_text(json.dumps(dict(fields)))
        assert read_excerpt(path).ids == ids
    path.write_text(json.dumps({"dataset": "mine", "ids": ids, "question": "Which?"}))
    assert read_excerpt(path) is None


def test_ids_that_cannot_be_honoured_are_refused(stack, fake_checkpoint, questions, excerpt):
    with pytest.raises(DatasetError, match="has no item 'q9'"):
        vlmgauge.load_dataset(questions, ReadOptions(ids=["q1", "q9"]))
    for ids in ([], [1]):
        with pytest.raises(DatasetError, match="damaged excerpt"):
            vlmgauge.load_dataset(excerpt("", ids))
    stored = stack.client.upload_dataset(questions)
    with pytest.raises(InputError, match="read already"):
        stack.client.run(fake_checkpoint, stored, read_options=ReadOptions(ids=["q1"]))


def test_a_datasets_items_are_listed_in_pages_or_as_a_run_asked_them(
    stack, fake_checkpoint, questions
):
    stored, transport = stack.client.upload_dataset(questions), stack.client._transport
    with vlmgauge.load_dataset(questions) as dataset:
        assert list(list_items(transport, stored.id)) == dataset.items
    request = ListItemsRequest(id=stored.id, page_size=2, page_token="3")
    page = transport.call("ListItems", request, ListItemsResponse)
    assert ([item.id for item in page.items], page.next_page_token) == (["q3", "q4"], "5")
    run = stack.client.run(
        fake_checkpoint, stored, limit=1, rotate_options=True, corruptions="none"
    )
    assert [len(item.orders) for item in list_items(transport, stored.id, run.id)] == [4]
