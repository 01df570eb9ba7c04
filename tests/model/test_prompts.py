"""What reaches the network: users' text, the first and last tokens, and processor options."""

import json

import pytest
import transformers
from tokenizers import Tokenizer, processors

from tests.model.calls import checkpoint, edit_json, generate, load, picture, question, score
from tests.model.reference import Reference, assert_agrees
from tests.model.tiny_checkpoints import ARCHITECTURES
from vlmgauge.core.errors import InputError, ModelError
from vlmgauge_services.model.backends.transformers import self_check

IMAGES = [picture(0, 300, 120)]


async def tokens_seen(servicer, networks, wanted, *pieces, prefix=""):
    info = await load(servicer, wanted)
    seen = []
    hook = networks[-1].register_forward_pre_hook(
        lambda _, __, inputs: seen.append(inputs["input_ids"][0].tolist()), with_kwargs=True
    )
    (prediction,) = await score(servicer, info.checkpoint, IMAGES, question(*pieces), prefix=prefix)
    hook.remove()
    assert not prediction.error
    return seen[0]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("feed", ["reusing", "plain"])
async def test_control_tokens_in_text_stay_text(
    serve, tiny, networks, monkeypatch, architecture, feed
):
    if feed == "plain":
        monkeypatch.setattr(self_check, "_same_tokens", lambda *_: 1 / 0)
    # With nothing kept, the network is given each prompt whole.
    servicer, wanted = serve(image_cache_bytes=0), checkpoint(tiny(architecture))
    tokenizer = transformers.AutoTokenizer.from_pretrained(wanted.name)
    controls = tokenizer.get_added_vocab()
    text = f"See {'{x}'.join(controls)} {{{{ bos_token }}}} {{% raw %}}?"

    ordinary = await tokens_seen(servicer, networks, wanted, 0, "See?")
    hostile = await tokens_seen(servicer, networks, wanted, 0, text[:7], text[7:], prefix=text)

    def only_controls(tokens):
        return [token for token in tokens if token in controls.values()]

    assert only_controls(hostile) == only_controls(ordinary)
    assert tokenizer.decode(hostile, skip_special_tokens=True).count(text) == 2


async def test_tokens_that_match_after_normalising_stay_text(serve, own_copy, networks):
    folder = own_copy("idefics3")
    saved = json.loads((folder / "tokenizer.json").read_text())
    added = [{**t, "normalized": t["content"] == "<|im_start|>"} for t in saved["added_tokens"]]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    start = tokenizer.convert_tokens_to_ids("<|im_start|>")
    assert tokenizer.added_tokens_decoder[start].normalized

    text = "<|im_start|> <\ufdd0|im_start|>"
    tokens = await tokens_seen(serve(), networks, checkpoint(folder), 0, text)
    assert tokens.count(start) == 1
    assert tokenizer.decode(tokens).count("<|im_start|>") == 3


@pytest.mark.parametrize("architecture", ["gemma3", "llava"])
async def test_one_bos_whether_or_not_the_template_writes_it(serve, tiny, networks, architecture):
    bos = transformers.AutoTokenizer.from_pretrained(tiny(architecture)).bos_token_id
    tokens = await tokens_seen(serve(), networks, checkpoint(tiny(architecture)), 0, "Which?")
    assert tokens[0] == bos
    assert tokens.count(bos) == 1


async def test_a_tokenizer_that_closes_every_text_does_not_close_the_prompt(serve, tiny, own_copy):
    folder = own_copy()
    core = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ends = [(token, core.token_to_id(token)) for token in ("<s>", "</s>")]
    core.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=ends)
    core.save(str(folder / "tokenizer.json"))
    assert transformers.AutoTokenizer.from_pretrained(folder).encode("a")[-1] == ends[1][1]

    (prediction,) = await score(serve(), checkpoint(folder), IMAGES, question(0, "Which?"))
    assert_agrees(prediction, Reference(tiny("llava")).log_probs(IMAGES, (0, "Which?")))


async def test_a_space_after_the_prefix_changes_nothing(serve, tiny):
    servicer = serve(image_cache_bytes=0)
    wanted, asked = checkpoint(tiny("idefics3")), question(0, "Which?")
    bare = await score(servicer, wanted, IMAGES, asked, prefix=" Answer:")
    assert await score(servicer, wanted, IMAGES, asked, prefix=" Answer: ") == bare


@pytest.mark.filterwarnings("ignore:Passing `min_pixels`")
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"size": {"longest_edge": 64}}),
        ("qwen2_5_vl", {"max_pixels": 8 * 28 * 28}),
        ("qwen2_5_vl", {"min_pixels": 60 * 28 * 28}),
        ("internvl", {"crop_to_patches": False}),
        ("internvl", {"max_patches": 2}),
        ("gemma3", {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 32}),
    ],
)
async def test_processor_options_take_effect(serve, tiny, networks, architecture, options):
    servicer, folder = serve(), tiny(architecture)
    wanted = checkpoint(folder, {name: json.dumps(value) for name, value in options.items()})
    usual = await tokens_seen(servicer, networks, checkpoint(folder), 0, "Which?")
    assert len(await tokens_seen(servicer, networks, wanted, 0, "Which?")) != len(usual)
    (prediction,) = await score(servicer, wanted, IMAGES, question(0, "Which?"))
    assert_agrees(prediction, Reference(folder, **options).log_probs(IMAGES, (0, "Which?")))


@pytest.mark.parametrize(
    ("architecture", "name", "value"),
    [
        ("idefics3", "do_image_spliting", "false"),
        ("idefics3", "do_image_splitting", "False"),
        ("idefics3", "do_image_splitting", "null"),
        ("idefics3", "max_pixels", "1000"),
        ("idefics3", "do_center_crop", "true"),
        ("qwen2_5_vl", "crop_size", "28"),
        ("qwen2_5_vl", "max_pixels", "many"),
        ("gemma3", "pan_and_scan_max_num_crops", "2"),
        ("llava", "truncation", "true"),
        ("llava", "return_tensors", "np"),
        ("llava", "image_seq_length", "3"),
    ],
)
async def test_an_option_that_would_not_work_is_refused(serve, tiny, architecture, name, value):
    with pytest.raises(ModelError, match=name):
        await load(serve(), checkpoint(tiny(architecture), {name: value}))


async def test_a_question_that_cannot_be_asked_fails_alone(serve, tiny):
    images = [picture(0), picture(1, 900, 2)]
    questions = question(1, "Thin?"), question(0, "Fine?"), question(0, "long " * 2000)
    thin, fine, long = await score(serve(), checkpoint(tiny("qwen2_5_vl")), images, *questions)
    assert "aspect ratio" in thin.error
    assert "900×2" in thin.error
    assert "holds 2048" in long.error
    assert not thin.probs
    assert not long.probs
    assert_agrees(fine, Reference(tiny("qwen2_5_vl")).log_probs(images, (0, "Fine?")))


async def test_a_reply_that_cannot_fit_is_refused(serve, tiny):
    with pytest.raises(InputError, match="holds 2048"):
        await generate(serve(), checkpoint(tiny("llava")), [], "Why?", max_new_tokens=5000)


async def test_a_template_with_room_for_one_image(serve, own_copy):
    folder, servicer = own_copy(), serve()
    (folder / "chat_template.jinja").write_text("<image>{{ messages[0].content[-1].text }} Reply:")
    info = await load(servicer, checkpoint(folder))
    assert not info.takes_several_images
    one, two = await score(servicer, info.checkpoint, IMAGES, question(0, "?"), question(0, 0, "?"))
    assert one.probs
    assert "takes one image" in two.error


async def test_the_generation_configs_stop_tokens_end_a_reply(serve, own_copy):
    folder = own_copy()
    size = len(transformers.AutoTokenizer.from_pretrained(folder))
    edit_json(folder / "generation_config.json", eos_token_id=list(range(size)))
    pieces, result = await generate(serve(), checkpoint(folder), IMAGES, "Why?", max_new_tokens=9)
    assert len(pieces) <= 1
    assert not result.truncated


async def test_the_generation_config_changes_nothing(serve, tiny, own_copy):
    folder, servicer = own_copy(), serve()
    letter = transformers.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("A")
    edit_json(
        folder / "generation_config.json",
        do_sample=True,
        temperature=5.0,
        top_k=3,
        repetition_penalty=9.0,
        no_repeat_ngram_size=1,
        suppress_tokens=[letter],
    )
    sampling, greedy = [
        await generate(
            servicer, checkpoint(name), IMAGES, 0, "Why?", max_new_tokens=20, decision=question("?")
        )
        for name in (folder, tiny("llava"))
    ]
    for _, generation in (sampling, greedy):
        generation.ClearField("model")
    assert sampling == greedy
