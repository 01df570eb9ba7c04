"""A task that only a server's plug-in defines: it runs, gates, reports and reaches Prometheus."""

import json
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import vlmgauge
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack

TOY = '''
import vlmgauge

@vlmgauge.scorer("mentions")
def mentions(text, answers):
    return any(answer in text for answer in answers)

@vlmgauge.task("second_look")
class SecondLook(vlmgauge.Task):
    """Asks the question, and then has the model say why."""

    default_corruptions = ("contrast",)
    generates, scorer, values = True, "mentions", ("explains",)
    headline = ("explained_gold", "explains", "ras")

    async def examine(self, item, spec, model):
        reply = await model.ask(self.question(item, spec))
        return reply.with_values(explains=self.grade(await model.generate("Why?"), ["reason"]))

@vlmgauge.metric("explains", worse="lower", rate=True, task="second_look")
def explains(cells):
    return cells.value("explains")

@vlmgauge.metric("explained_gold", worse="lower", bounds=(0, 1), task="second_look")
def explained_gold(cells):
    return cells.value("explains") * 2.718281828 ** -cells.nll
'''


@pytest.mark.system
def test_a_toy_task(questions, tmp_path):
    (toy := tmp_path / "toy.py").write_text(TOY)
    good, poor = (write_checkpoint(tmp_path / f"{skill}", skill=skill) for skill in (4, 0))

    def command(*arguments):
        words = [sys.executable, "-m", "vlmgauge", *map(str, arguments)]
        return subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)

    with ProcessStack(home=tmp_path / "home", plugins=toy) as server:
        grid = ["--dataset", questions, "--task", "second_look", "--severities", 2]
        grid += ["--line", "main", "--server", server.grpc]
        first = command("run", "--model", good, *grid, "--predictions", "a.csv", "--promote", "v1")
        assert (first.returncode, "explained_gold" in first.stdout) == (0, True), first.stderr
        rule = ["--baseline", "v1", "--max-drop", "explained_gold=0.1"]
        files = ["--json", "gate.json", "--report", "gate.html", "--predictions", "b.parquet"]
        gate = command("gate", "--model", poor, *grid, *rule, *files)
        assert gate.returncode == 1, gate.stderr
        scraped = httpx.get(f"{server.http}/metrics", trust_env=False).text
        with vlmgauge.Client(server.grpc) as client:
            run_id = client.get_run("v1").id
            client.write_report(run_id, tmp_path / "run.html")
        served = httpx.get(f"{server.http}/runs/{run_id}", trust_env=False).text

    cells = {
        name: vlmgauge.read_predictions(tmp_path / name).cells for name in ("a.csv", "b.parquet")
    }
    before, after = (sum(c.probs[c.answer] for c in side) / 12 for side in cells.values())
    assert {(c.task, c.task_values["explains"]) for c in cells["a.csv"]} == {("second_look", 1)}
    (outcome,) = json.loads((tmp_path / "gate.json").read_text())["rules"]
    assert outcome["difference"]["value"] == pytest.approx(after - before)

    samples = {
        sample.name: sample
        for family in text_string_to_metric_families(scraped)
        for sample in family.samples
    }
    assert samples["vlmgauge_explained_gold"].value == pytest.approx(after)
    assert samples["vlmgauge_explained_gold_drift"].value == pytest.approx(after - before)
    assert samples["vlmgauge_explains_by_corruption"].labels["corruption"] == "contrast"

    assert f"{before:.3f}" in served.partition('id="second_look"')[2].partition("</section>")[0]
    assert f"{before:.3f}" in (tmp_path / "run.html").read_text()
    assert (
        f"explained_gold fell from {before:.3f} to {after:.3f}"
        in (tmp_path / "gate.html").read_text()
    )

    without, with_it = (
        command("compare", *cells, *more) for more in ([], ["--plugin", toy, *rule[2:]])
    )
    assert "The metric explains is left out" in " ".join(without.stdout.split())
    assert (with_it.returncode, "explained_gold worsened" in with_it.stdout) == (1, True)
