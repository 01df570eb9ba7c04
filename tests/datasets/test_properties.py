"""Whatever a cell or a file holds, the readers give valid items or a DatasetError."""

import csv
import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.datasets.samples import (
    lettered,
    native,
    png,
    read,
    write_delimited,
    write_jsonl,
    write_parquet,
    write_xlsx,
    write_zip,
)
from vlmgauge.core.errors import DatasetError
from vlmgauge.core.settings import Limits
from vlmgauge.datasets import check_items
from vlmgauge.datasets._answers import Convention, parse_answer
from vlmgauge.datasets._lettered import split_inline_options
from vlmgauge.datasets.cells import as_list

LIMITS = Limits()
PIECES = ["Options: ", "Choices:", "A: ", "B: ", "C: ", "(A) ", "(B) ", "A", "b", "İ", "nan", "0"]
PIECES += [", ", "\n", "[", "]", "'", '"', "\\", "\\u", "\\U0001", "\0", "\ud800", "<image 1>", "."]
TRICKY = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)
VALUES = st.recursive(
    TRICKY | st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["A", "B", "bytes", "path", "from"]), inner, max_size=2)
    ),
    max_leaves=4,
)
FIELDS = [*native(), "A", "hint", "weight", "image_1", "image_path", "g_index", "conversations"]
WORDS = st.text("abcé ,.:;()\"'", min_size=1, max_size=12).map(str.strip).filter(bool)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "set"


def assert_items_or_error(source):
    try:
        items = read(source, limits=LIMITS).items
    except DatasetError as error:
        message = str(error)
    else:
        return check_items(items, LIMITS)
    assert message.encode()
    return None


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=2))
def test_any_cells(changes):
    assert_items_or_error([native() | changes])


@settings(max_examples=100)
@given(TRICKY, TRICKY)
def test_any_options_in_a_question_and_any_answer(listed, answer):
    assert_items_or_error([{"question": f"Q Options: A: {listed}", "answer": "A", "image": png()}])
    assert_items_or_error([native(answer=answer, options=f"['x', 'y', {listed}]")])
    assert_items_or_error([native(answer=answer)])


@given(
    st.lists(WORDS, min_size=2, max_size=26),
    st.sampled_from([("{}: {}", ", "), ("({}) {}", " "), ("({}) {}", "\n"), ("{}. {}", "\n")]),
)
def test_options_in_a_question_come_back_as_written(options, style):
    # With a comma after each option, the commas are taken for separators.
    assume(style[1] != " " or not options[0].endswith(","))
    listed = style[1].join(style[0].format(chr(65 + n), text) for n, text in enumerate(options))
    assert split_inline_options(f"Which?\nOptions: {listed}") == ("Which?", options, None, None)


@given(st.lists(st.text(), max_size=5))
def test_list_cells_come_back_as_written(entries):
    # A control character before a letter spells a LaTeX command, which has tests of its own.
    assume(not any(re.search("[\b\f\n\r\t][a-z]", entry) for entry in entries))
    numpy_style = f"[{' '.join(map(repr, entries))}]"
    assert as_list(repr(entries)) == as_list(json.dumps(entries)) == as_list(numpy_style) == entries


@given(st.lists(WORDS, min_size=2, max_size=26), st.data())
def test_a_letter_means_its_option(options, data):
    index = data.draw(st.integers(0, len(options) - 1))
    answer = parse_answer(chr(65 + index), options, lettered=True)
    assert Convention([answer]).settle(answer) == index


@given(
    st.lists(st.text('ab"\t,;\n |', max_size=8).map("x{}x".format) | WORDS, min_size=3, max_size=3),
    st.sampled_from("\t,;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_quoted_cells_come_back_as_written(file, texts, separator, quoting):
    rows = [lettered(n, question=texts[0], A=texts[1], C=texts[2]) for n in (1, 2)]
    items = read(write_delimited(file, rows, separator, quoting=quoting), limits=LIMITS).items
    assert [[item.question, *item.options[::2]] for item in items] == [texts, texts]


def write_array(path, rows):
    path.write_text(json.dumps(rows))
    return path


def write_zipped(path, rows):
    return write_zip(path, {"set.json": json.dumps(rows)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "write", [write_delimited, write_jsonl, write_array, write_parquet, write_xlsx, write_zipped]
)
def test_a_damaged_file(write, file):
    whole = write(file, [lettered(1), lettered(2)]).read_bytes()

    @given(st.integers(0, len(whole)), st.integers(0, 4), st.binary(max_size=4))
    def check(offset, removed, noise):
        file.write_bytes(whole[:offset] + noise + whole[offset + removed :])
        assert_items_or_error(file)

    check()
