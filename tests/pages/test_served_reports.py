"""What a served report's page asks the evaluator for."""

import base64
import io

import httpx
import pytest
from PIL import Image

from tests.report.reading import Page
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import GRID
from vlmgauge_services.evaluator.pages import reports


@pytest.fixture
def gate(site, run, questions, tmp_path):
    poor = write_checkpoint(tmp_path / "poor", skill=-2)
    return site.client.wait(site.client.create_gate(run.id, poor, questions, **GRID).id)


@pytest.fixture
def get(site, gate):
    with httpx.Client(base_url=f"{site.url}/runs/", trust_env=False, timeout=120) as client:
        yield lambda path="", **query: client.get(gate.id + path, params=query)


def test_a_report_is_made_once_and_holds_no_cells_or_images(site, gate, get, monkeypatch):
    first = get().content
    assert Page(first).by_id("held") is Page(first).by_id("previews") is None
    site.rpcs["evaluator"].servicer.site._reports._made.clear()
    monkeypatch.delattr(reports.results, "predictions_of")
    assert get().content == first
    assert get("/cells").json()["counts"]["broke"][1] == gate.comparison.flips.broken_cells > 0
    item = Page(b"<div>" + get("/item", id="q3").content + b"</div>")
    assert len(list(item.root.iter("article"))) == 5

    (shown,) = get("/previews", item="q3", corruption="contrast", severity=5).json()["previews"]
    assert Image.open(io.BytesIO(base64.b64decode(shown["src"].partition(",")[2]))).size == (40, 32)


def test_a_page_whose_baseline_has_gone_is_not_given_other_counts(site, run, get):
    legend = Page(get().content).data("legend")
    assert get("/cells", legend=legend["digest"]).status_code == 200
    site.client.delete_run(run.id)
    refused = get("/cells", legend=legend["digest"])
    assert (refused.status_code, "Load the page again" in refused.text) == (409, True)
    assert Page(get().content).data("legend")["roles"] == ["alone"]


def test_what_the_run_lacks_is_refused_by_name(get):
    for path, query, status, cause in [
        ("/item", {"id": "absent"}, 404, "no item 'absent'"),
        ("/cells", {"category": "absent"}, 400, "no category 'absent'"),
        ("/previews", {"item": "q0", "corruption": "fog", "severity": 1}, 404, "has no cell"),
        ("/previews", {"item": "q0", "severity": "high"}, 400, "severity"),
        ("/previews", {"item": "q0", "fog": "1"}, 400, "not named by fog"),
        ("-absent/ids", {}, 404, "There is no run"),
    ]:
        response = get(path, **query)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (
            status,
            True,
        )
