import numpy as np
import pytest

from tests.counterfactuals.scene import BALL, lawn, mask_of
from tests.counterfactuals.test_making import make
from vlmgauge import EditorSpec, InputError, PluginError
from vlmgauge.core.edits import BUILT_IN_EDITORS, region_mask
from vlmgauge.v1 import editing_pb2
from vlmgauge.wire.messages import from_message, to_message
from vlmgauge_services.corruption import _regions

SOURCE = """
@vlmgauge.editor("speckle", version=2)
def speckle(image, mask, rng):
    image[:] = 0
    image[mask] = rng.integers(100, 200)
    mask[:] = True
    return image
"""
RETURNING = "@vlmgauge.editor('mine')\ndef mine(image, mask, rng):\n    return {}"


async def test_a_users_editor_paints_the_object_and_the_control_and_nothing_else(
    plugin, opened, services
):
    plugin(SOURCE)
    services.outlines = [mask_of(BALL, np.s_[50:70, 40:45])]
    made, again = [await make(opened(kind="speckle")) for _ in range(2)]
    outcome = made.outcome
    assert (outcome.covered, outcome.method) == (True, "speckle, found by detector")
    assert (outcome.seen_before, outcome.seen_after) == (0.99, 0.01)
    assert 100 <= (grey := made.edited[40, 50, 0]) < 200
    for pixels, mask in ((made.edited, outcome.mask), (made.control, outcome.control_mask)):
        assert np.array_equal(pixels, np.where(mask.array()[..., None], grey, lawn()))
    assert outcome.mask.array().sum() < 0.8 * region_mask(outcome.region, 96, 128).sum()
    assert np.array_equal(again.edited, made.edited)


async def test_a_mood_is_reversed_without_the_function(plugin, opened):
    plugin(RETURNING.format("1 / 0"))
    outcome = (await make(opened(kind="mine"), "The vibrant colors catch the eye.")).outcome
    assert (outcome.covered, outcome.method) == (True, "desaturate")


async def test_a_control_that_changes_nothing_is_not_used(plugin, opened):
    plugin(RETURNING.format("image * (image < 200)"))
    made = await make(opened(kind="mine"))
    assert (made.outcome.covered, made.control) == (True, None)
    assert made.outcome.no_control_reason == "The editor left the control's place as it was"


async def test_an_edit_to_the_source_changes_that_editors_identity_alone(plugin, opened):
    async def identities():
        kinds = ("speckle", "inpaint", "dataset")
        return [(await opened(kind=kind)).identity["editor"] for kind in kinds]

    plugin(SOURCE)
    before = await identities()
    plugin(SOURCE.replace("100", "101"))
    after = await identities()
    assert before[0].startswith("speckle 2+")
    assert after[0] != before[0]
    locator = f"locator 1 (weights@{'d' * 16}, weights@{'5' * 16}, weights@{'6' * 16})"
    assert before[1:] == after[1:]
    assert before[1].startswith(f"inpaint {_regions.VERSION}, masks 1, ")
    assert (before[1].endswith(locator), before[2]) == (True, "dataset")


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("image[mask]", r"returned a uint8 array of shape \(\d+, 3\)"),
        ("image / 2", "returned a float64 array"),
        ("None", "returned NoneType"),
        ("1 / 0", "raised ZeroDivisionError"),
    ],
)
async def test_a_fault_names_the_plugin(plugin, opened, result, words):
    plugin(RETURNING.format(result))
    with pytest.raises(PluginError, match=rf"editor 'mine' of the plug-in .*mine\.py {words}"):
        await make(opened(kind="mine"))


def test_a_built_in_name_cannot_be_taken(plugin):
    with pytest.raises(PluginError, match=r"mine\.py names .* 'inpaint', but vlmgauge has"):
        plugin(SOURCE.replace('"speckle"', '"inpaint"'))


@pytest.mark.parametrize("kind", ["absent", "unspecified", "plugin", "Inpaint"])
def test_an_editor_that_is_not_loaded_can_be_read_and_not_run(kind):
    message = to_message(EditorSpec(kind=kind), editing_pb2.EditorSpec)
    assert message == editing_pb2.EditorSpec(kind="KIND_PLUGIN", plugin=kind)
    with pytest.raises(InputError, match=f"editor '{kind}'.*{', '.join(BUILT_IN_EDITORS)}"):
        from_message(message, EditorSpec).check()


def test_a_built_in_editor_crosses_the_wire_as_its_enum_value():
    message = to_message(EditorSpec(kind="dataset"), editing_pb2.EditorSpec)
    assert message == editing_pb2.EditorSpec(kind="KIND_DATASET")
