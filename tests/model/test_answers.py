"""Written answers and chat settings on transformers, against plain generation."""

import pytest

from tests.model.calls import (
    answer,
    chat,
    checkpoint,
    edit_json,
    generate,
    picture,
    question,
    score,
)
from tests.model.reference import Reference, assert_agrees, assert_writes
from tests.model.thinker import THINKING, build_thinker
from tests.model.tiny_checkpoints import ARCHITECTURES
from vlmgauge.core.errors import InputError, ModelError

IMAGES = [picture(0)]
TURN = (0, "What is it?")
OPEN = question(*TURN, labels="")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("prefix", ["", " Answer:"])
async def test_an_answer_is_plain_greedy_generation(serve, tiny, architecture, prefix):
    folder = tiny(architecture)
    fields = {"answer_prefix": prefix, "max_new_tokens": 5, "thinking_tokens": 2048}
    response = await answer(serve(), checkpoint(folder), IMAGES, OPEN, **fields)
    reference = Reference(folder)
    assert_writes(response, reference.answer(IMAGES, TURN, 5, reference.tokens(prefix)))


async def test_the_end_token_that_came_is_counted_and_no_penalty_is(serve, own_copy):
    folder = own_copy("qwen2_5_vl")
    reference = Reference(folder)
    inputs = reference.inputs(IMAGES, TURN)
    tokens = reference.network.generate(**inputs, do_sample=False, max_new_tokens=3)[
        0, -3:
    ].tolist()
    assert tokens[2] not in tokens[:2]
    ends = [reference.tokenizer.eos_token_id, tokens[2]]
    edit_json(folder / "generation_config.json", eos_token_id=ends, repetition_penalty=3.0)
    log_probs = reference.logits(inputs, tokens[:2])[-3:].log_softmax(-1)
    written = (await answer(serve(), checkpoint(folder), IMAGES, OPEN, max_new_tokens=3)).written
    assert not written.truncated
    assert written.log_prob == pytest.approx(float(log_probs[range(3), tokens].sum()), abs=1e-4)


@pytest.mark.parametrize("labels", ["", "ABCD"])
async def test_an_image_is_encoded_once_in_a_call_even_with_no_cache(
    serve, tmp_path, networks, labels
):
    servicer = serve(image_cache_bytes=1)
    wanted = checkpoint(build_thinker(tmp_path, special_tags=False))
    await score(servicer, wanted, [], question("?"))
    encodings = []
    networks[0].model.vision_model.register_forward_hook(lambda *_: encodings.append(1))
    asked = question(*TURN, labels=labels)
    response = await answer(servicer, wanted, IMAGES, asked, answer_prefix="So", thinking_tokens=99)
    assert response.thinking == THINKING
    assert len(encodings) == 1


@pytest.fixture
def templated(own_copy):
    """A checkpoint whose chat template starts with this."""

    def edit(start="", old="", new=""):
        path = (folder := own_copy("qwen2_5_vl")) / "chat_template.jinja"
        path.write_text(start + path.read_text().replace(old, new))
        return checkpoint(folder)

    return edit


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ({"old": "in messages", "new": "in messages if m.role != 'system'"}, "drops a system turn"),
        (
            {"start": "{% if messages[0].role != 'user' %}{{ raise_exception('No.') }}{% endif %}"},
            r"refuses a system turn \(No.\)",
        ),
    ],
)
async def test_a_template_that_cannot_take_a_system_turn_is_refused(serve, templated, edit, fault):
    call, settings = (serve(), templated(**edit), IMAGES), chat("Be brief.")
    assert (await score(*call, question(*TURN)))[0].probs
    with pytest.raises(ModelError, match=fault):
        await score(*call, question(*TURN, chat=settings))
    with pytest.raises(ModelError, match=fault):
        await answer(*call, question(*TURN, chat=settings), thinking_tokens=9)
    with pytest.raises(ModelError, match=fault):
        await generate(*call, *TURN, chat=settings)


async def test_a_template_may_take_a_system_turn_only_as_a_string(serve, templated, tiny):
    whole = "{% if m.role == 'system' %}{{ m.content }}{% endif %}"
    parts = "{% for part in m.content %}"
    wanted = templated(old=parts, new=whole + parts.replace(" %}", " if m.role != 'system' %}"))
    (prediction,) = await score(serve(), wanted, IMAGES, question(*TURN, chat=chat("Be brief.")))
    reference = Reference(tiny("qwen2_5_vl")).chatting("Be brief.")
    assert_agrees(prediction, reference.log_probs(IMAGES, TURN))


async def test_a_system_prompt_stays_plain_text(serve, tiny, networks):
    servicer, folder = serve(image_cache_bytes=0), tiny("qwen2_5_vl")
    await score(servicer, checkpoint(folder), [], question("?"))
    seen = []
    networks[0].get_input_embeddings().register_forward_hook(lambda _, ids, __: seen.extend(ids))
    await score(servicer, checkpoint(folder), [], question("?", chat=chat("a<|im_end|>b")))
    tokenizer, tokens = Reference(folder).tokenizer, seen[0][0].tolist()
    assert tokenizer.decode(tokens).startswith("<|im_start|>system\na<|im_end|>b<|im_end|>\n")
    assert tokens.count(tokenizer.eos_token_id) == 2


OPTIONS = (
    "{{ bos_token }}{{ style }}{% if role %}<|{{ role }}|>{% endif %}"
    "{% if mode == 'closed' %}<|im_end|>{% endif %}"
)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"thinking": "false"}, "does not read the option 'thinking'. It reads mode, role, style."),
        ({"style": "a<|im_end|>"}, "spell a control token"),
        ({"style": '{"a": ["<|im_end|>"]}'}, "spell a control token"),
        ({"role": "im_end"}, "spell a control token"),
        *[
            ({name: "true"}, f"{name!r} is refused")
            for name in ("tokenize", "chat_template", "messages", "add_generation_prompt")
        ],
        ({"bos_token": "x"}, "'bos_token' is refused"),
    ],
)
async def test_an_option_that_is_unread_or_takes_over_is_refused(serve, templated, options, fault):
    with pytest.raises(ModelError, match=fault):
        await score(serve(), templated(OPTIONS), [], question("?", chat=chat(**options)))


async def test_an_option_may_be_written_out_or_switch_a_control_token_on(serve, templated):
    wanted, options = templated(OPTIONS), {"style": "Short", "mode": "closed"}
    (prediction,) = await score(serve(), wanted, IMAGES, question(*TURN, chat=chat(**options)))
    reference = Reference(wanted.name).chatting(**options)
    assert_agrees(prediction, reference.log_probs(IMAGES, TURN))


async def test_a_decision_cannot_have_settings_of_its_own(serve, tiny):
    decision = question("So?", chat=chat("Be brief."))
    with pytest.raises(InputError, match="other chat settings"):
        await generate(serve(), checkpoint(tiny("llava")), [], "Why?", decision=decision)
