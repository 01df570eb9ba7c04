"""Splits, the rationales that are kept, and their diversity."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmgauge import InputError
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.judges import Judgement
from vlmgauge.curation.teaching.curation import assign_splits, candidates_for
from vlmgauge.curation.teaching.report import mean_distance
from vlmgauge.curation.teaching.teacher import KINDS, TeacherRationale


def item(name, message, image, split=None):
    picture = ImageRef(f"{image:064}", 8, 8, "0" * 64)
    return Item(str(name), "", ("yes", "no"), 0, (picture,), message=message, split=split)


def split(items, share=None, name=None, seed=0):
    return assign_splits(items, test_share=share, test_split=name, seed=seed)


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=20),
    st.floats(0.01, 0.99),
    st.integers(0, 9),
)
def test_splits_share_no_message_and_no_image(pairs, share, seed):
    pairs = [*pairs, (99, 99)]
    items = [item(n, f"Message {message}", image) for n, (message, image) in enumerate(pairs)]
    splits = split(items, share, seed=seed)
    assert set(splits.values()) == {"train", "test"}
    for a, b in itertools.combinations(items, 2):
        if a.message == b.message or a.images == b.images:
            assert splits[a.id] == splits[b.id]
    assert split(items[::-1], share, seed=seed) == splits


def test_the_share_is_met_where_the_groups_allow():
    items = [item(n, f"Message {n // 2}", n) for n in range(100)]
    assert list(split(items).values()).count("test") == 20
    assert set(split(items, 0).values()) == {"train"}
    assert split(items, seed=1) != split(items)


def test_a_message_typed_otherwise_is_the_same_message():
    items = [item(1, "Don't smoke.", 1), item(2, "don’t  SMOKE", 2)]
    with pytest.raises(InputError, match="link them all"):
        split(items)


def test_a_datasets_own_split_is_followed_without_its_leaks():
    items = [
        item("held", "Run", 1, "val"),
        item("same message", "Run", 2, "train"),
        item("same image", "Swim", 1, "train"),
        item("apart", "Swim", 3, "train"),
    ]
    assert list(split(items, name="val").values()) == ["test", "neither", "neither", "train"]
    with pytest.raises(InputError, match="splits of its own: 'train', 'val'"):
        split(items)
    with pytest.raises(InputError, match="No item has the split 'test'"):
        split(items, name="test")


def curated(*fields):
    written = [
        TeacherRationale(item="1", kind=kind, **one)
        for kind, one in zip(KINDS, fields, strict=False)
    ]
    return candidates_for(item(1, "Run", 1), "train", written)


@pytest.mark.parametrize(
    ("written", "truncated", "text", "outcome"),
    [
        ("A dog. It is", True, "A dog.", "kept"),
        ('It says "Run!" and then', True, 'It says "Run!"', "kept"),
        ("1. A dog.\n2. A", True, "1. A dog.", "kept"),
        ("It costs 2.5 dollars and", True, "It costs 2.5 dollars and", "cut_short"),
        ("A dog. No full stop", False, "A dog. No full stop", "kept"),
        (" \n", False, "", "empty"),
    ],
)
def test_a_rationale_that_was_cut_loses_its_broken_sentence(written, truncated, text, outcome):
    (candidate,) = curated({"text": written, "truncated": truncated})
    assert (candidate.text, candidate.outcome) == (text, outcome)


def test_an_items_repeated_rationale_is_kept_once():
    candidates = curated({"text": "A dog."}, {"text": "A dog. And", "truncated": True})
    assert [candidate.outcome for candidate in candidates] == ["kept", "repeated"]


@pytest.mark.parametrize(
    ("consistent", "grounded", "outcome"),
    [
        (True, True, "kept"),
        (True, None, "not_judged"),
        (None, False, "ungrounded"),
        (False, True, "inconsistent"),
    ],
)
def test_what_a_judge_could_not_handle_neither_passes_nor_fails(consistent, grounded, outcome):
    (candidate,) = curated({"text": "A dog."})
    candidate.take_verdicts(Judgement(passed=consistent), Judgement(passed=grounded))
    assert candidate.outcome == outcome


def test_diversity_is_the_mean_cosine_distance_of_all_pairs():
    vectors = np.random.default_rng(0).normal(size=(7, 5))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = np.mean([1 - a @ b for a, b in itertools.combinations(vectors, 2)])
    assert mean_distance(vectors) == pytest.approx(expected)
