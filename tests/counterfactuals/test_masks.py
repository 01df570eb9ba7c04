import numpy as np
import pytest

from vlmgauge.core.edits import EditOutcome, Mask
from vlmgauge.core.errors import InputError
from vlmgauge.core.records import validate
from vlmgauge.v1 import editing_pb2
from vlmgauge.wire.messages import from_message, to_message


def test_runs_go_row_after_row_and_start_outside():
    assert Mask.of(np.array([[0, 1, 1], [1, 0, 0]], bool)).runs == (1, 3, 2)
    assert Mask.of(np.array([[1, 0, 1]], bool)).runs == (0, 1, 1, 1)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (13, 7)])
def test_a_mask_survives_json_and_the_wire(shape, share):
    inside = np.random.default_rng(0).random(shape) < share
    outcome = EditOutcome(mask=Mask.of(inside), control_mask=Mask.of(~inside))
    stored = EditOutcome.model_validate_json(outcome.model_dump_json())
    sent = from_message(to_message(stored, editing_pb2.EditOutcome), EditOutcome)
    assert sent.mask.array().dtype == bool
    assert np.array_equal(sent.mask.array(), inside)
    assert np.array_equal(sent.control_mask.array(), ~inside)


@pytest.mark.parametrize(
    ("width", "height", "runs", "fault"),
    [
        (2, 2, [1, 2], "add up to 3"),
        (2, 2, [5, -1], "runs.1"),
        (0, 2, [], "width"),
        (2**20, 2**20, [2**40], "more than"),
    ],
)
def test_a_broken_mask_is_refused(width, height, runs, fault):
    with pytest.raises(InputError, match=fault):
        validate({"mask": {"width": width, "height": height, "runs": runs}}, EditOutcome)
