"""A tiny diffusers pipeline with random weights, and the real models that locate things."""

import inspect
import json
import string

import numpy as np
import pytest
from skimage import data

from tests.counterfactuals.scene import RATIONALE, lawn, mask_of
from vlmgauge.core.edits import Box, Mask, region_mask
from vlmgauge.core.errors import InputError, ModelError, StateError
from vlmgauge.v1.editing_pb2 import EditImageRequest, LocateRequest
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import from_message, pixels_from_message, pixels_to_message
from vlmgauge_services.evaluator.editors.locator import (
    DEFAULT_DETECTOR,
    DEFAULT_SEARCHER,
    DEFAULT_SEGMENTER,
)

pytestmark = pytest.mark.system

STEPS = {"num_inference_steps": "2"}


def write_pipeline(folder, kind="StableDiffusionInstructPix2PixPipeline", variant=None):
    import diffusers
    import torch
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    tokens = ["<|startoftext|>", "<|endoftext|>", *string.ascii_lowercase]
    text = CLIPTextConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
    )
    small = {"layers_per_block": 1, "norm_num_groups": 4}
    getattr(diffusers, kind)(
        unet=diffusers.UNet2DConditionModel(
            sample_size=64,
            in_channels=8,
            block_out_channels=(8, 8),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=8,
            attention_head_dim=2,
            **small,
        ),
        vae=diffusers.AutoencoderKL(
            block_out_channels=(4,) * 4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            **small,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        text_encoder=CLIPTextModel(text),
        tokenizer=CLIPTokenizer(
            vocab={token: at for at, token in enumerate(tokens)}, merges=[], model_max_length=77
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder, variant=variant)
    return str(folder)


@pytest.mark.parametrize("variant", [None, "fp16"])
async def test_a_pipeline_follows_its_seed_instruction_and_options(editing, tmp_path, variant):
    model = Instrument(name=write_pipeline(tmp_path / "tiny", variant=variant))

    async def edited(**changes):
        fields = {"instruction": "remove the ball", "seed": 1, "options": STEPS} | changes
        image = pixels_to_message(lawn()[:45, :71])
        response = await editing.edit_image(EditImageRequest(model=model, image=image, **fields))
        return pixels_from_message(response.image)

    first = await edited()
    assert first.shape == (45, 71, 3)
    assert np.array_equal(first, await edited())
    for change in (
        {"seed": 2},
        {"instruction": "add snow"},
        {"options": {"num_inference_steps": "3"}},
    ):
        assert not np.array_equal(first, await edited(**change)), change


async def test_a_pipeline_serves_as_a_runs_editor(opened, tmp_path):
    editor = await opened(kind="diffusers", model=write_pipeline(tmp_path / "tiny"), options=STEPS)
    removal = await editor.make(lawn(), "Play", RATIONALE, True, 0)
    assert removal.outcome.reason == "The editor changed the whole image"
    setting = await editor.make(lawn(), "Play", "The image shows a park.", True, 0)
    assert (setting.outcome.method, setting.edited.shape) == ("diffusers", lawn().shape)
    assert str(tmp_path) not in editor.identity["editor"]


async def test_a_bad_pipeline_or_option_is_refused_before_the_run(opened, editing, tmp_path):
    folder = write_pipeline(tmp_path / "tiny")
    with pytest.raises(InputError, match=r"no option steps\. It has: num_inference_steps"):
        await opened(kind="diffusers", model=folder, options={"steps": "2"})
    with pytest.raises(StateError):
        await editing.edit_image(EditImageRequest(model=Instrument(name=folder, digest="0" * 64)))
    index = tmp_path / "tiny" / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"scheduler": ["json", "loads"]}))
    with pytest.raises(ModelError, match="neither diffusers nor transformers"):
        await opened(kind="diffusers", model=folder)
    painter = write_pipeline(tmp_path / "painter", "StableDiffusionPipeline")
    with pytest.raises(ModelError, match="takes no image"):
        await opened(kind="diffusers", model=painter)


def test_qwen_image_edit_takes_the_arguments_that_it_would_be_given():
    from diffusers import QwenImageEditPipeline

    from vlmgauge_services.model.helpers.editing import _NEEDED

    documented = {"negative_prompt", "num_inference_steps"}
    assert {*_NEEDED, *documented} <= set(
        inspect.signature(QwenImageEditPipeline.__call__).parameters
    )


def test_a_phrase_names_a_class_by_its_last_word():
    from vlmgauge_services.model.helpers.detection import names_class

    assert names_class("two red Buses", "bus")
    assert names_class("a phone", "cell phone")
    assert names_class("a woman", "person")
    assert names_class("puppies", "dog")
    assert not names_class("a bus stop", "bus")
    assert not names_class("a carpet", "car")


def test_only_a_phrase_that_says_more_than_its_class_narrows_it():
    from vlmgauge_services.model.helpers.detection import says_more

    assert says_more("a red bus", "bus")
    assert says_more("a woman", "person")
    assert not says_more("two buses", "bus")
    assert not says_more("a table", "dining table")
    assert not says_more("some people", "person")


def test_a_whole_gives_way_to_the_part_through_which_it_matches():
    from vlmgauge_services.model.helpers.outlining import Candidate, best_matches

    def candidate(window, heat):
        return Candidate(np.where(mask_of(window), 1.0, -1.0), heat, "")

    whole, part, twin = np.s_[:60, :60], np.s_[20:30, :60], np.s_[80:90, 60:120]
    found = [candidate(whole, 0.05), candidate(part, 0.4), candidate(twin, 0.3)]
    assert best_matches(found, [0.07, 0.06, 0.05]) == [1, 2]
    assert best_matches(found, [0.11, 0.07, 0.05]) == [0]
    assert best_matches(found, [0.03, 0.02, 0.01]) == []
    # The neck is a guitar's most telling part, but the body holds its share of the heat.
    guitar = [candidate(whole, 0.25), candidate(part, 0.55)]
    assert best_matches(guitar, [0.1, 0.09]) == [0, 1]
    ground_and_bird = [candidate(whole, 0.08), candidate(twin, 0.86)]
    assert best_matches(ground_and_bird, [0.083, 0.075]) == [1]


def test_stray_patches_that_touch_a_match_do_not_stretch_its_window():
    from vlmgauge_services.model.helpers.detection import matching_windows

    share = np.eye(14)
    share[4:9, 3:8] = 1
    assert matching_windows(share * 0.1, share) == [(slice(4, 9), slice(3, 8))]
    assert matching_windows(share * 0.01, share) == []


async def test_the_detector_finds_what_it_knows_and_the_search_what_it_does_not(editing):
    async def locate(image, element):
        request = LocateRequest(
            detector=Instrument(name=DEFAULT_DETECTOR),
            searcher=Instrument(name=DEFAULT_SEARCHER),
            image=pixels_to_message(image),
            element=element,
        )
        return await editing.locate(request)

    def covers(found, x, y):
        return any(box.left <= x < box.right and box.top <= y < box.bottom for box in found.boxes)

    spoon = await locate(data.coffee(), "a small spoon")
    assert spoon.found_by == "detector"
    assert covers(spoon, 360, 290)
    assert not covers(spoon, 200, 100)
    shuttle = await locate(data.astronaut(), "a space shuttle")
    assert shuttle.found_by == "search"
    assert covers(shuttle, 410, 180)
    assert not covers(shuttle, 30, 100)
    assert list((await locate(data.coffee(), "a windmill")).boxes) == []
    assert all(box.bottom == 1 for box in (await locate(lawn()[:1], "grass")).boxes)


async def test_a_segmenter_outlines_what_is_found_and_encodes_an_image_once(editing, monkeypatch):
    from transformers import SamModel

    encode, encoded = SamModel.get_image_embeddings, []
    monkeypatch.setattr(
        SamModel, "get_image_embeddings", lambda *given: encoded.append(1) or encode(*given)
    )

    async def locate(image, element, segmenter=DEFAULT_SEGMENTER):
        request = LocateRequest(
            detector=Instrument(name=DEFAULT_DETECTOR),
            searcher=Instrument(name=DEFAULT_SEARCHER),
            segmenter=Instrument(name=segmenter),
            image=pixels_to_message(image),
            element=element,
        )
        return await editing.locate(request)

    spoon = await locate(data.coffee(), "a small spoon")
    mask = from_message(spoon.mask, Mask).array()
    boxes = region_mask([from_message(box, Box) for box in spoon.boxes], *mask.shape)
    assert mask[290, 360]
    assert boxes[mask].all()
    assert mask.sum() < 0.6 * boxes.sum()
    absent = await locate(data.coffee(), "a windmill")
    assert (list(absent.boxes), absent.HasField("mask"), len(encoded)) == ([], False, 1)
    for sliver in (lawn()[:1], lawn()[:2, :1]):
        found = await locate(sliver, "grass")
        assert found.HasField("mask") == bool(found.boxes)
    with pytest.raises(ModelError, match="must be a SAM model, and this one is detr"):
        await locate(lawn(), "grass", DEFAULT_DETECTOR)
