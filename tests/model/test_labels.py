import math
import re

import numpy as np
import pytest

from vlmgauge.core.errors import InputError
from vlmgauge_services.model.labels import LabelTokens


def label_probs(split, prompt, labels, chances):
    """Tokens are strings here, and `chances` holds each one's probability after those before it."""
    tokens = LabelTokens(lambda text: tuple(split(text)), prompt, labels)
    read = {
        (stem, token): math.log(chances["|".join((*stem, token))])
        for steps in tokens.passes().values()
        for stem, token in steps
    }
    return np.exp(tokens.log_probs(read)).tolist(), list(tokens.passes())


def test_spellings_add_up_in_one_pass():
    chances = {"A": 0.1, " A": 0.5, "B": 0.05, " B": 0.2}
    probs, passes = label_probs(re.compile(" ?.", re.S).findall, "x:", "AB", chances)
    assert probs == pytest.approx([0.6, 0.25])
    assert passes == [()]


def test_spellings_with_the_same_tokens_count_once():
    probs, _ = label_probs(re.compile(r"\S").findall, "x:", "AB", {"A": 0.6, "B": 0.3})
    assert probs == pytest.approx([0.6, 0.3])


def test_a_space_that_is_its_own_token_needs_no_second_pass():
    chances = {"1": 0.1, "2": 0.1, " ": 0.5, " |1": 0.8, " |2": 0.2}
    probs, passes = label_probs(list, "x:", "12", chances)
    assert probs == pytest.approx([0.5, 0.2])
    assert passes == [(" ",)]


def test_a_label_that_starts_another_does_not_take_its_probability():
    chances = {"1": 0.8, "1|0": 0.5, "1|0|0": 0.25}
    probs, _ = label_probs(re.compile(r"\S").findall, "x:", ["1", "10", "100"], chances)
    assert probs == pytest.approx([0.4, 0.3, 0.1])


def test_a_label_that_would_merge_with_the_prompt_is_read_after_it():
    chances = {"A": 0.1, " A": 0.5, "B": 0.05, " B": 0.2}
    probs, _ = label_probs(re.compile(":A| ?.", re.S).findall, "x:", "AB", chances)
    assert probs == pytest.approx([0.6, 0.25])


def test_labels_that_the_tokenizer_confuses_or_drops_are_refused():
    with pytest.raises(InputError, match="cannot tell"):
        label_probs(str.lower, "x:", "Aa", {})
    with pytest.raises(InputError, match="no tokens"):
        label_probs(re.compile(r"\w").findall, "x:", "A✓", {})
