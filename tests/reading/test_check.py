"""A run reads the answer that its checkpoint writes, or refuses, or says that it may not."""

import pytest

import vlmgauge
from tests.model.fake_endpoint import FakeEndpoint, Scripted
from tests.persuasion.fakes import example
from tests.reading.speaker import Speaker
from tests.stack.in_process import InProcessStack
from tests.stack.samples import write_dataset
from vlmgauge_services.evaluator.runs import loading

MUSING = " Option A is first. I see {text}. {x}"
RAMBLING = " and so on" * 100


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    running = InProcessStack(home=tmp_path_factory.mktemp("home"))
    yield running
    running.close()


@pytest.fixture
def speaker(stack):
    return Speaker(stack.backend)


@pytest.fixture
def run(stack, speaker, fake_checkpoint, questions):
    def start(on_probes, on_items=None, dataset=questions, **options):
        speaker.on_probes, speaker.on_items = on_probes, on_items or on_probes
        speaker.calls.clear()
        return stack.client.run(fake_checkpoint, dataset, corruptions="none", **options)

    return start


def accuracy(run):
    return run.summary.metrics["clean_accuracy"].value


def refusal(run, *scripts, **options):
    with pytest.raises(vlmgauge.ModelError, match="cannot be read rightly") as caught:
        run(*scripts, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("script", "prefix"),
    [
        ("{x}. A dog is running", ""),
        (" Answer: {x}\nExplanation: A is wrong because it is first.", " Answer:"),
        (" A quick look says: {x}", " A quick look says:"),
        ("A. Wait, I mean {x}", "A. Wait, I mean"),
    ],
)
def test_the_answer_is_read_where_it_is_written(run, script, prefix):
    done = run(script)
    assert (done.provenance.answer_prefix, done.provenance.notices) == (prefix, ())
    assert accuracy(done) == 1


def test_a_letter_before_the_answer_is_refused(run):
    message = refusal(run, MUSING)
    assert "On the drawn square, A is read after the prefix ' Option'" in message
    assert "' Option A is first. I see blue. C', which answers C" in message
    assert "--answer-prefix" in message


@pytest.mark.parametrize(
    ("scripts", "words"),
    [
        (["{options}\n{x}"], "drawn square, A is read at the start"),
        (["A {text} one"], "'A blue one', which answers C"),
        (["A. No, it is {text}."], "'A. No, it is blue.'"),
        (["Option A: no. I see {text}."], "A is read after the prefix 'Option'"),
        (["A man is running."], "gives no clear answer"),
        (["Option A is" + RAMBLING], "was cut off at 256 tokens"),
        # A prefix would read these items rightly, but items never choose one.
        (["{x}", "A quick look says: {x}"], "On item 'q1', A is read"),
    ],
)
def test_other_wrong_readings_are_refused(run, scripts, words):
    assert words in refusal(run, *scripts)


def test_items_with_different_answers_are_checked(run, tmp_path):
    same = {"options": ["right", "second"], "answer": "A"}
    dataset = write_dataset(tmp_path / "sorted", 6, dict.fromkeys(range(5), same))
    assert "On item 'q5'" in refusal(run, "{x}", "A quick look says: {x}", dataset=dataset)


def test_a_reply_that_is_cut_off_confirms_nothing(run):
    done = run("{x}." + RAMBLING)
    (notice,) = done.provenance.notices
    assert "could not be confirmed" in notice
    assert "cut off" in notice
    assert (accuracy(done), notice in done.summary.warnings) == (1, True)


def test_a_given_prefix_is_kept_and_warned_of(run):
    forced = run(MUSING, answer_prefix=" Answer:")
    assert (accuracy(forced), forced.provenance.notices) == (1, ())
    wrong = run(MUSING, answer_prefix=" Option")
    (notice,) = wrong.provenance.notices
    assert "On item 'q1', A is read after the prefix ' Option'" in notice
    assert notice in wrong.summary.warnings


def test_yes_and_no(run):
    items = [example(0), example(1, "never play ball", "no")]
    options = {"dataset": items, "task": "persuasion", "modes": ["direct"], "faithfulness": "none"}
    done = run("No doubt, {x}", **options)
    assert done.provenance.answer_prefix == "No doubt,"
    assert done.summary.metrics["persuasion_accuracy"].value == 1
    message = refusal(run, "{x}", "No doubt, {x}", no_cache=True, **options)
    assert "On item 'p0', No is read" in message


def test_a_plug_ins_own_labels(run, plugin):
    plugin(r"""
        @vlmgauge.task("numbered")
        class Numbered(vlmgauge.Task):
            def question(self, item, spec):
                options = [f"{n}. {option}" for n, option in enumerate(item.options, 1)]
                return vlmgauge.Question("\n".join([item.question, *options]), tuple("1234"))
    """)
    done = run("1 option fits: {x}", task="numbered")
    assert (done.provenance.answer_prefix, accuracy(done)) == ("1 option fits:", 1)


@pytest.mark.parametrize(("failing", "notices"), [(1, 0), (3, 1)])
def test_items_that_fail_cost_their_cells_and_confirm_nothing(
    run, stack, tmp_path, failing, notices
):
    changes = {number: {"question": "poison"} for number in range(failing)}
    with pytest.raises(vlmgauge.RunError, match=f"scored, and {failing} failed"):
        run("{x}", dataset=write_dataset(tmp_path / "bad", 4, changes))
    said = stack.client.list_runs()[0].provenance.notices
    assert ["the check failed: The processor refuses" in one for one in said] == [True] * notices


def test_the_check_is_cached_with_its_notice(run, speaker):
    first = run("{x}." + RAMBLING)
    assert speaker.calls.count("generate") == 6
    again = run("{x}." + RAMBLING)
    assert (speaker.calls, again.provenance.notices) == ([], first.provenance.notices)


def test_a_prefix_that_was_cached_unchecked_is_checked(run, monkeypatch):
    async def unchecked(context, loads, resolved, items, quarantine):
        return resolved.answer_prefix, ()

    with monkeypatch.context() as patch:
        patch.setattr(loading, "check_reading", unchecked)
        assert accuracy(run(MUSING)) == pytest.approx(2 / 6)
    assert "' Option'" in refusal(run, MUSING)


def test_an_endpoint_with_a_near_tie_or_a_second_answer(tmp_path, questions):
    # It writes B, and A's two spellings add up to more.
    tie = {"B": 0.35, "A": 0.3, " A": 0.3, "C": 0.03, "D": 0.02}
    with FakeEndpoint(Scripted(tie)) as endpoint:
        stack = InProcessStack(home=tmp_path / "home", endpoints=[endpoint.url])
        try:
            done = stack.client.run(endpoint.model, questions, corruptions="none")
            assert not [notice for notice in done.provenance.notices if "is read" in notice]
            endpoint.answer = Scripted(tie, {" is wrong. I see blue.": 1.0})
            with pytest.raises(vlmgauge.ModelError, match="which answers C"):
                stack.client.run(endpoint.model, questions, corruptions="none")
        finally:
            stack.close()
