"""What the pages answer, where no browser is needed to tell."""

import httpx
import pytest
import sqlalchemy as sa

from tests.hosting.keys import STRANGER, TOKENS
from tests.pages.site import Site
from tests.report.reading import Page
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import GRID
from vlmgauge_services.evaluator.pages.checkpoints import short_names
from vlmgauge_services.evaluator.pages.history import history_of
from vlmgauge_services.evaluator.store import catalog
from vlmgauge_services.evaluator.store.runs import new_run

HTML = {"accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


def get(site, path, **options):
    return httpx.get(site.url + path, trust_env=False, verify=False, timeout=60, **options)


def test_only_a_browser_gets_an_error_as_a_page_and_never_from_the_api(site):
    for path, headers, status, kind in [
        ("/runs/absent", {}, 404, "NotFoundError"),
        ("/history", {}, 400, "InputError"),
        ("/runs", {"host": "rebound.invalid"}, 403, "AccessError"),
    ]:
        plain, page = (get(site, path, headers=headers | more) for more in ({}, HTML))
        assert (plain.status_code, page.status_code) == (status, status)
        assert plain.json()["error"]["kind"] == kind
        assert Page(page.content).words("cause") == plain.json()["error"]["message"]
        assert page.headers["content-type"] == "text/html; charset=utf-8"
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert get(site, "/v1/runs/absent", headers=HTML).json()["error"]["code"] == "NOT_FOUND"


def test_an_exception_that_nothing_catches_is_a_page(site, caplog):
    class Broken:
        def collect(self):
            raise RuntimeError("a secret")

    site.registry.register(Broken())
    response = get(site, "/metrics", headers=HTML)
    assert response.status_code == 500
    assert Page(response.content).words("cause") == (
        "The service failed to make /metrics. Its log has the cause."
    )
    site.stop_http()
    assert "a secret" in caplog.text


def test_a_browser_is_asked_for_a_password(tmp_path):
    site = Site(home=tmp_path / "home", **TOKENS)
    try:
        unasked, wrong = (get(site, "/", headers=HTML, auth=it) for it in (None, ("", STRANGER)))
        plain = get(site, "/")
    finally:
        site.close()
    assert unasked.status_code == wrong.status_code == plain.status_code == 401
    assert unasked.headers["www-authenticate"] == 'Basic realm="vlmgauge", Bearer realm="vlmgauge"'
    assert Page(unasked.content).words("cause").startswith("This server needs a token. Load")
    assert Page(wrong.content).words("cause").startswith("This server does not know that token.")
    assert "VLMGAUGE_TOKEN" not in unasked.text
    assert "VLMGAUGE_TOKEN" in plain.json()["error"]["message"]


def test_an_open_report_is_followed_without_its_cells_or_slices(site, run, tmp_path):
    report = Page(get(site, f"/runs/{run.id}").content).by_id("live")
    assert len(report) == 0
    statements = []

    @sa.event.listens_for(site.store.database._engine, "before_cursor_execute")
    def note(connection, cursor, statement, *_):
        statements.append(statement)

    polled = get(site, report.get("data-source")).content
    assert Page(polled).root.attrib == report.attrib
    assert len(polled) < 500
    assert statements
    assert not [it for it in statements if "cells" in it or "_slices" in it]

    site.client.write_report(run.id, tmp_path / "report.html")
    assert 'id="live"' not in (tmp_path / "report.html").read_text()


def test_a_history_reads_its_own_runs_and_the_catalog_each_run_once(site, run, monkeypatch):
    others = [site.store_copy(run, "other") for _ in range(3)]
    site.store.catalog.read()
    entered, asked, entry, briefs = [], [], catalog._entry, site.store.runs.briefs
    monkeypatch.setattr(catalog, "_entry", lambda row: entered.append(row.id) or entry(row))
    monkeypatch.setattr(site.store.runs, "briefs", lambda ids: asked.extend(ids) or briefs(ids))
    site.client.delete_run(others[1].id)
    newest = site.store_copy(run, "other")
    asked.clear()
    (grid,) = history_of(site.store, "other").grids
    assert [it.id for it in grid.runs] == asked == [newest.id, others[2].id, others[0].id]
    assert entered == [newest.id]


def test_the_catalog_learns_of_a_baseline_that_a_gate_opens_later(
    stack, fake_checkpoint, questions, tmp_path
):
    poor = write_checkpoint(tmp_path / "poor", skill=-2)
    first = stack.client.wait(stack.client.create_gate(fake_checkpoint, poor, questions, **GRID).id)
    gate, baseline = (new_run(state="preparing", spec=first.spec) for _ in range(2))
    lease = stack.store.runs.create(gate)
    assert stack.store.catalog.read().gates == {first.baseline_run: [first.id]}
    stack.store.runs.hold_baseline(lease, baseline, is_new=True)
    again = stack.client.create_gate(first.baseline_run, poor, questions, **GRID)
    assert stack.store.catalog.read().gates == {
        first.baseline_run: [again.id, first.id],
        baseline.id: [gate.id],
    }


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ([{}, {}], [("net",), ("net",)]),
        ([{}, {"adapter": "out/lora-7/"}], [("net",), ("lora-7",)]),
        ([{"revision": "v1"}, {"revision": "abcdef12" * 5}], [("v1",), ("abcdef12",)]),
        ([{"model": "a/checkpoint-1000-merged"}, {}], [("…int-1000-merged",), ("net",)]),
        (
            [{"model": f"{folder}/final", "weights_digest": folder * 64} for folder in "ab"],
            [("aaaaaaaa",), ("bbbbbbbb",)],
        ),
        (
            [{"revision": "v1"}, {"revision": "v2"}, {"revision": "v2", "dtype": "bfloat16"}],
            [("v1",), ("v2",), ("v2", "bfloat16")],
        ),
    ],
)
def test_an_axis_names_what_differs(changes, names):
    runs = [
        new_run(state="succeeded", provenance={"model": "org/net"} | change) for change in changes
    ]
    assert short_names(runs) == names
