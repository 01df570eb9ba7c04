"""The served pages in a real browser, at a laptop's size and at a phone's."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.hosting.keys import READER, STRANGER, TOKENS, bearer
from tests.pages.site import Site
from tests.report.samples import HOSTILE
from tests.report.test_browser import assert_sound
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import GRID
from vlmgauge import StorageError

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed"),
]


def forgive_failed_requests(browse):
    """Chromium logs each. A report asks for its list and images even as its run is deleted."""
    browse.forgiven = ("Failed to load resource",)


def held_run(site, checkpoint, questions, **options):
    site.hold_model(after=8)
    run = site.client.create_run(checkpoint, questions, line="main", **GRID, **options)
    site.wait_until_held(run.id)
    return run


def test_runs_of_one_model_are_told_apart(site, run, visit):
    changes = {
        "adapter": ("adapter", "tuned/lora-7"),
        "revision": ("revision", "v2"),
        "dtype": ("dtype", "bfloat16"),
        "processor": ("processor", HOSTILE),
        "weights_digest": ("weights", "0123abcd"),
    }
    shown = {
        site.store_copy(run, **{field: value}).id: f"{name} {value}"
        for field, (name, value) in changes.items()
    }
    for path in ("/runs", "/history?line=main"):
        page = visit(path)
        for run_id, words in shown.items():
            expect(page.locator(".runs tr", has_text=words)).to_have_id(run_id)
        assert_sound(page)

    chart = page.locator(".chart").first
    expect(chart.locator(".xtick")).to_contain_text(["lora-7", "bfloat16", "0123abcd"])
    chart.locator(".point").nth(1).hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("adapter tuned/lora-7")


def test_a_followed_run_is_cancelled_resumed_and_deleted(
    site, fake_checkpoint, questions, visit, browse
):
    forgive_failed_requests(browse)
    run = held_run(site, fake_checkpoint, questions, revision="step-40")
    digest = site.client.get_run(run.id).provenance.weights_digest
    page, listed = visit(f"/runs/{run.id}"), visit("/runs")
    badge, row = page.locator(".eyebrow .badge"), listed.locator(f"#{run.id}")
    expect(badge).to_have_text("Running")
    expect(page.locator(".checkpoints")).to_contain_text("revision step-40")
    expect(page.locator(".checkpoints")).to_contain_text(f"weights {digest[:8]}")
    assert_sound(page)

    site.client.cancel_run(run.id)
    expect(badge).to_have_text("Cancelled")
    expect(row).to_contain_text("Cancelled")
    site.client.resume_run(run.id)
    expect(badge).to_have_text("Running")
    expect(row).to_contain_text("Running")

    # Between two of the page's requests, so that it never sees the run end.
    waiting = []
    page.route("**/runs/*", lambda route: waiting.append(route), times=1)
    # Playwright calls its handlers only while it is being called.
    eventually(lambda: page.title() and waiting)
    site.client.cancel_run(run.id)
    site.client.delete_run(run.id)
    waiting[0].continue_()
    expect(page.locator("main")).to_have_text("This run has been deleted. See the other runs")
    expect(page).to_have_title(re.compile("^Deleted"))
    expect(page.locator("#notice")).to_be_empty()
    expect(row).to_have_count(0)


def test_a_report_gets_its_monitors_verdict_and_outlives_its_run(
    site, run, questions, visit, browse
):
    forgive_failed_requests(browse)
    poor = write_checkpoint(questions.parent / "poor", skill=-2)
    later = site.client.run(poor, questions, line="main", **GRID)
    page, history = visit(f"/runs/{later.id}"), visit("/history?line=main")
    expect(page.locator(".eyebrow .badge")).to_have_text("Complete")

    # As a monitor does, once its run has ended.
    verdict = site.client.compare(run.id, later.id)
    site.store.runs.amend(site.store.runs.get(later.id), baseline_run=run.id, comparison=verdict)
    expect(page.locator(".eyebrow .badge")).to_have_text("Fail")
    expect(history.locator(f"#{later.id} .badge")).to_have_text("Fail")

    page.locator("footer").scroll_into_view_if_needed()
    site.client.delete_run(later.id)
    expect(page.get_by_text("This run has been deleted.")).to_be_in_viewport()
    expect(page.locator("h1")).to_contain_text("The candidate breaks")
    expect(history.locator(".chart").first.locator(".point")).to_have_count(1)
    assert_sound(page)
    assert_sound(history)
    site.client.delete_run(run.id)
    expect(history.locator("main")).to_contain_text("Every run of this line has been deleted.")


def test_a_page_says_why_it_is_out_of_date_and_recovers(site, run, visit, browse, monkeypatch):
    def broken():
        raise StorageError("The disk is gone.")

    page = visit(f"/runs/{run.id}")
    notice = page.locator("#notice")
    expect(page.locator(".surroundings")).to_be_visible()
    expect(notice).to_be_empty()
    site.stop_http()
    expect(notice).to_have_text("This page may be out of date. The evaluator does not answer.")
    expect(notice).to_be_in_viewport(ratio=1)
    monkeypatch.setattr(site.store.catalog, "read", broken)
    site.start_http()
    expect(notice).to_have_text("This page may be out of date. The disk is gone.")
    monkeypatch.undo()
    expect(notice).to_be_empty()
    forgive_failed_requests(browse)


@pytest.mark.parametrize("path", ["/runs", "/history?line=main"])
def test_a_refresh_keeps_the_focus_the_selection_and_the_scroll(site, run, visit, path):
    copies = [site.store_copy(run) for _ in range(30)]
    page = visit(path)
    assert_sound(page)
    link = page.get_by_role("link", name=copies[10].id)
    link.scroll_into_view_if_needed()
    page.locator(f"#{copies[11].id} time").select_text()
    link.focus()
    selected, top = page.evaluate("String(getSelection())"), link.bounding_box()["y"]
    assert "UTC" in selected
    assert page.evaluate("scrollY") > 0

    site.client.delete_run(copies[20].id)
    *_, newest = (site.store_copy(run, line) for line in ("other", "main", "main"))
    expect(page.locator(f"#{newest.id}")).to_be_attached()
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == selected
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
    assert_sound(page)


def test_every_line_can_be_reached(site, run, visit):
    for number in range(55):
        site.store_copy(run, f"{HOSTILE} {number}")
    page = visit("/runs")
    assert_sound(page)
    expect(page.locator(f"#{run.id}")).to_have_count(0)
    page.get_by_role("link", name="All 56 lines").click()
    expect(page.locator("tbody tr")).to_have_count(56)
    assert_sound(page)
    page.get_by_role("link", name="main", exact=True).click()
    page.get_by_role("link", name=run.id).click()
    page.get_by_role("link", name="History of main").click()
    expect(page.locator("h1")).to_have_text("main")


def test_a_gates_baseline_is_labelled_and_leads_to_it(
    site, fake_checkpoint, questions, visit, browse
):
    poor = write_checkpoint(questions.parent / "poor", skill=-2)
    gate = site.client.create_gate(fake_checkpoint, poor, questions, line="main", **GRID)
    baseline = site.client.get_run(site.client.wait(gate.id).baseline_run)
    label = f"Baseline of the gate {gate.id}"

    page = visit("/runs")
    expect(page.locator(".runs tr", has_text=label)).to_have_id(baseline.id)
    assert_sound(page)
    page.locator(f"#{baseline.id}").get_by_role("link", name="History").click()
    expect(page.locator(".runs tr", has_text=label)).to_have_id(baseline.id)
    page.get_by_role("link", name=baseline.id).click()
    expect(page.locator(".surroundings")).to_contain_text(label)
    assert_sound(page)
    page.get_by_role("link", name=gate.id).click()
    expect(page.locator(".surroundings")).to_contain_text(f"Its baseline is {baseline.id}")
    assert browse.faults == []
    forgive_failed_requests(browse)
    site.client.delete_run(baseline.id)
    expect(page.locator(".surroundings")).to_contain_text("Its baseline has been deleted")


def test_an_error_gives_its_cause_and_a_way_back(site, visit, browse, monkeypatch):
    monkeypatch.setattr(site.store.runs, "briefs", lambda ids: 1 / 0)
    page = visit("/runs")
    for path, status, cause in [
        ("/runs?after=x", 400, "'x' is not a page token."),
        ("/runs/absent", 404, "There is no run or baseline named 'absent'."),
        (f"/history?line={HOSTILE}", 500, "ZeroDivisionError: division by zero"),
        (f"/{HOSTILE}", 404, "There is no page at /</script><img"),
    ]:
        assert page.goto(site.url + path).status == status
        expect(page.locator("#cause")).to_contain_text(cause)
        assert_sound(page)
        page.get_by_role("link", name="All runs").click()
        expect(page.locator("h1")).to_have_text("Runs")
    forgive_failed_requests(browse)


def test_a_refusal_tells_how_to_sign_in(tmp_path, browse, width):
    site = Site(home=tmp_path / "home", **TOKENS)
    try:
        stranger = {"username": "me", "password": STRANGER}
        page = browse(f"{site.url}/runs", site.url, width, http_credentials=stranger)
        expect(page.locator("h1")).to_have_text("Sign in with a token")
        expect(page.locator("#cause")).to_contain_text("token as the password")
        assert_sound(page)
        page.set_extra_http_headers(bearer(READER))
        page.get_by_role("link", name="Try again").click()
        expect(page.locator("h1")).to_have_text("Runs")
    finally:
        site.close()
    forgive_failed_requests(browse)


@pytest.mark.parametrize("name", ["evaluator", "model", "corruption"])
def test_each_service_has_our_own_front_page(server, browse, width, name):
    url = server.addresses[name]["http"]
    page = browse(url, width=width)
    expect(page).to_have_title(f"The {name} service · vlmgauge")
    assert "BentoML" not in page.content()
    assert_sound(page)
    links = [link.get_attribute("href") for link in page.locator(".doors a").all()]
    assert links == ["/runs"] * (name == "evaluator") + ["/metrics", "/openapi.json"]
    assert all(page.request.get(url + link).ok for link in links)
    routes = page.request.get(f"{url}/openapi.json").json()["paths"]
    expect(page.locator(".routes li")).to_have_count(sum(map(len, routes.values())))
    assert browse.faults == []

    # Here it is BentoML's router that finds nothing.
    assert page.goto(f"{url}/absent").status == 404
    page.get_by_role("link", name="Front page").click()
    expect(page.locator("h1")).to_have_text(f"The {name} service")
    forgive_failed_requests(browse)
