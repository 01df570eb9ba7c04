"""`vlmgauge.evaluate`, on a live model, a checkpoint's name and a user's own object."""

import gc
import random
import threading
import time

import numpy as np
import psutil
import pytest
import torch

import vlmgauge
from tests.model.test_live import in_training
from tests.stack.processes import ProcessStack

GRID = {"corruptions": "gaussian_noise,contrast", "severities": [3], "answer_prefix": ""}


def probs(predictions):
    return np.array([cell.probs for cell in predictions.cells])


@pytest.mark.system
def test_a_model_in_training_equals_the_served_run_as_its_weights_change(tiny, questions, tmp_path):
    model, processor = in_training(tiny("llava"))
    before = vlmgauge.evaluate(model, questions, processor=processor, **GRID)
    with torch.no_grad():
        for weights in model.model.vision_tower.parameters():
            weights.add_(
                0.05 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
            )
    after = vlmgauge.evaluate(model, questions, processor=processor, **GRID)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "changed")

    real = "vlmgauge_services.model.bento"
    with (
        ProcessStack(real, home=tmp_path / "home") as server,
        vlmgauge.Client(server.grpc) as client,
    ):
        for result, folder in ((before, tiny("llava")), (after, tmp_path / "changed")):
            run = client.run(folder, questions, **GRID)
            served = client.predictions(run.id)
            np.testing.assert_allclose(probs(result), probs(served), rtol=0, atol=1e-5)
            assert vlmgauge.compare(served, result).metrics["ras"].value == pytest.approx(
                0, abs=1e-5
            )
    assert np.abs(probs(after) - probs(before)).max() > 1e-3
    assert all(module.training for module in model.modules())


def test_a_name_shares_the_cache_and_leaves_the_random_state(tiny, questions):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    folder = tiny("llava")
    before = state()
    first, again = (vlmgauge.evaluate(folder, questions, engine="reference", **GRID) for _ in "12")
    assert state() == before
    assert (first.counts.computed, again.counts.computed, again.cells) == (9, 0, first.cells)


class Brightness:
    """The brighter the image, the surer it is of the first option."""

    def __init__(self):
        self.seen = []

    def score(self, prompt, labels):
        process = psutil.Process()
        self.seen.append((len(process.children()), len(process.net_connections())))
        first = np.mean(prompt[0]) / 255
        return [first, *[(1 - first) / 3] * 3]


async def test_it_works_in_a_running_loop_with_no_process_or_port(questions, capsys):
    process, model = psutil.Process(), Brightness()
    before = len(process.children()), len(process.net_connections())
    threads = set(threading.enumerate())
    result = vlmgauge.evaluate(model, questions, corruptions="brightness", severities=[1, 5])
    assert len(model.seen) == 9
    assert all(np.less_equal(seen, before).all() for seen in model.seen)
    assert [one.name for one in set(threading.enumerate()) - threads if not one.daemon] == []
    assert "0/9" in capsys.readouterr().err

    frame = result.to_pandas()
    assert frame.groupby("severity")["confidence"].mean().is_monotonic_increasing
    assert frame["right"].tolist() == [True] * 3 + [False] * 6
    assert frame["ras"].mean() == pytest.approx(result.metrics["ras"].value)


def test_the_result_has_a_report_and_a_notebook_view(questions, tmp_path):
    model = type("<b>Mine", (Brightness,), {})()
    result = vlmgauge.evaluate(model, questions, corruptions="brightness", progress=False)
    result.write_report(tmp_path / "report.html")
    assert "data:image/webp" in (tmp_path / "report.html").read_text()
    assert f"<td>ras</td><td>{result.metrics['ras'].value:.3f}</td>" in result._repr_html_()
    assert "&lt;b&gt;Mine" in result._repr_html_()
    assert repr(result).startswith("Evaluation(18 cells, clean_accuracy=0.333")

    folder = result._home.path
    del result
    gc.collect()
    assert not folder.exists()


def test_a_notebooks_corruption_is_never_answered_from_the_cache(tiny, questions):
    cell = "@vlmgauge.corruption('dim')\ndef dim(image, severity, rng):\n    return image // by"
    notebook = {"__name__": "notebook", "vlmgauge": vlmgauge}
    exec(cell, notebook)
    try:
        results = []
        for notebook["by"] in (2, 8):
            results.append(
                vlmgauge.evaluate(tiny("llava"), questions, **GRID | {"corruptions": "dim"})
            )
    finally:
        vlmgauge.core.conditions.CORRUPTION_REGISTRY.forget("notebook")
    assert results[0].cells != results[1].cells
    assert results[1].counts.cached == 0
    with pytest.raises(vlmgauge.IncomparableError, match="plug-ins"):
        vlmgauge.compare(*results)


class Failing:
    def score(self, prompt, labels):
        raise KeyError("no such head")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Failing(), {}, "Failing.score raised KeyError: 'no such head'"),
        (object(), {}, "cannot be evaluated"),
        ("a/name", {"processor": object()}, "name with no processor"),
        (Brightness(), {"corruptions": "fgo"}, "Unknown corruption 'fgo'"),
        (Brightness(), {"limt": 3}, "limt"),
        (Brightness(), {"severities": 3}, "severities: Input should be a valid tuple"),
    ],
)
def test_faults_name_their_cause(questions, model, options, message):
    with pytest.raises(vlmgauge.InputError, match=message):
        vlmgauge.evaluate(model, questions, **{"corruptions": "none"} | options)


@pytest.mark.parametrize(
    "body",
    [
        # One cell gives up on a call that others share, and asks again.
        """
        try:
            return await asyncio.wait_for(model.ask(question), 0.02)
        except TimeoutError:
            return await model.ask(question)
        """,
        # It leaves a call behind, which is still waiting for room.
        """
        if item.id != "q2":
            await asyncio.wait([asyncio.create_task(model.generate("Why?"))], timeout=0.02)
            return vlmgauge.Reply(probs=(1, 0, 0, 0))
        return await model.ask(question)
        """,
    ],
    ids=["timeout", "abandoned"],
)
def test_a_task_that_gives_up_on_a_call_costs_no_other_cell(plugin, questions, monkeypatch, body):
    class Slow(Brightness):
        def score(self, prompt, labels):
            time.sleep(0.05)
            return super().score(prompt, labels)

        def generate(self, prompt, max_new_tokens):
            time.sleep(0.05)
            return "So."

    monkeypatch.setenv("VLMGAUGE_CELLS_IN_FLIGHT", "1")
    plugin(
        "import asyncio\n@vlmgauge.task('hasty')\nclass Hasty(vlmgauge.Task):\n"
        "    async def examine(self, item, spec, model):\n"
        f"        question = self.question(item, spec){body}"
    )
    result = vlmgauge.evaluate(Slow(), questions, task="hasty", corruptions="contrast")
    assert (result.counts.complete, len(result.cells)) == (True, 18)
