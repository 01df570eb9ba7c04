"""The explorer in a real browser, from a file and from the evaluator."""

import itertools
import json
import re
import shutil
import threading
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

import vlmgauge
from tests.metrics.synthetic import FULL_GRID, SMALL_GRID, make_cells
from tests.persuasion.fakes import Bench, example, write_judge, write_persuadable
from tests.report.samples import HOSTILE, hidden_damage, store_gate
from tests.report.test_browser import assert_sound
from tests.stack.samples import write_dataset
from vlmgauge import Policy, Rule
from vlmgauge.core.conditions import CLEAN
from vlmgauge.core.modes import MODES
from vlmgauge.report import gallery
from vlmgauge_services.evaluator.pages import reports

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed"),
]


@pytest.fixture
def gate_of(site, fake_checkpoint, tmp_path):
    def store(before, after, policy=None):
        count = len({cell.item for cell in after})
        changes = {n: {"question": f"{HOSTILE} {n}?"} for n in range(0, count, 2)}
        dataset = site.client.upload_dataset(write_dataset(tmp_path / "data", count, changes))
        template = site.client.run(fake_checkpoint, dataset, limit=1, corruptions="fog")
        return store_gate(site.store, template, before, after, policy)

    return store


@pytest.fixture
def addresses(site, tmp_path):
    """A run's report as a file, and as the evaluator serves it."""

    def write(run):
        site.client.write_report(run.id, tmp_path / "report.html")
        return (tmp_path / "report.html").as_uri(), f"{site.url}/runs/{run.id}"

    return write


@pytest.fixture
def open_report(site, browse):
    def open_page(address, width=1280):
        home = site.url if address.startswith("http") else address.partition("#")[0]
        page = browse(address, home, width)
        expect(page.locator("#cells")).to_have_attribute("aria-busy", "false")
        return page

    return open_page


def view_of(address):
    return dict(parse_qsl(address.partition("#cells?")[2]))


def listed(page):
    links = page.locator("#entries a").evaluate_all("links => links.map(link => link.hash)")
    return [view_of(link)["item"] for link in links]


def assert_item_fits(page):
    assert page.locator("#item").evaluate("it => it.scrollWidth <= it.clientWidth")


def test_all_60_that_broke_are_listed_and_opened_within_three_clicks(
    gate_of, addresses, open_report
):
    gate = gate_of(*hidden_damage(400, FULL_GRID, 60))
    for address, width in zip(addresses(gate), (1280, 360), strict=True):
        page = open_report(address, width)
        fog = page.locator(".heat:visible").first.locator("tr", has_text="Fog").locator("a")
        expect(fog.nth(2)).to_have_text("0.0")
        fog.nth(2).click()
        expect(page.locator("#reset")).to_be_visible()
        expect(page.locator(".outcomes .mended")).to_have_text("Mended 60")
        page.get_by_label("Broke 60").click()
        expect(page.locator("#found")).to_have_text("60 items")
        broken = listed(page)
        assert sorted(broken) == sorted(f"q{n}" for n in range(60))
        page.locator("#entries a").first.click()
        for item in broken:
            expect(page.locator("#opened .origin code")).to_have_text(item)
            expect(page.locator(".chosen h4")).to_have_text("Severity 3 Broke")
            expect(page.locator(".chosen img")).to_have_js_property("naturalWidth", 40)
            page.keyboard.press("ArrowRight")
        expect(page.locator("#opened article:visible")).to_have_count(6)
        assert_item_fits(page)
        assert_sound(page)


def test_a_file_and_the_evaluator_list_the_same(gate_of, addresses, open_report):
    policy = Policy(rules=[Rule(metric="ras", max_drop=0), Rule(metric="clean_accuracy", floor=1)])
    after = list(make_cells(jitter=0.7, harm=lambda _, condition: 0.3 * condition.severity))
    gate = gate_of(list(make_cells()), after, policy)
    filters = ["", "corruption=clean", "severity=5&category=c2", "behaviour=hesitant"]
    filters += ["search=+IS+it,+1", "search=right", "outcome=wrong", "outcome=mended&sort=gain"]
    filters += ["list=cells&page=2", "list=cells&sort=id", "page=9"]
    references = ("baseline", "clean", "baseline-clean", "rule-1", "rule-2")
    views = [f"against={name}&{rest}" for name, rest in itertools.product(references, filters)]
    ask = """async ([views, run]) => {
      const read = (id) => JSON.parse(document.getElementById(id).textContent);
      const legend = read("legend");
      const cells = run ? servedCells(run, legend) : await heldCells(read("held"), legend);
      const answer = async (view) => [await cells.listing(view), await cells.ids(view)];
      return Promise.all(views.map((view) => answer(new URLSearchParams(view))));
    }"""
    in_file, served = map(open_report, addresses(gate))
    answers = in_file.evaluate(ask, [views, ""])
    assert answers == served.evaluate(ask, [views, f"/runs/{gate.id}"])
    assert len({json.dumps(answer) for answer in answers}) > 35
    for page in (in_file, served):
        page.evaluate("location.hash = '#cells?item=q29&cell=pixelate:5/direct/0'")
        expect(page.locator("#opened article:visible img")).to_have_count(4)
    assert in_file.locator("#opened").inner_text() == served.locator("#opened").inner_text()


@pytest.mark.parametrize(("kind", "width"), [(0, 360), (1, 1280)], ids=["file", "served"])
def test_a_view_is_made_by_keyboard_sent_as_a_link_and_run_again(
    site, gate_of, addresses, open_report, browse, fake_checkpoint, tmp_path, width, kind
):
    page = open_report(addresses(gate_of(*hidden_damage(120, SMALL_GRID, 14)))[kind], width)
    page.get_by_role("button", name="Next page").press("Enter")
    expect(page.locator("#pager")).to_contain_text("Page 2 of 2")
    expect(page.locator("#entries a")).to_have_count(20)
    page.locator("#slices").get_by_role("link", name="even").press("Enter")
    expect(page.locator("#found")).to_have_text("60 items")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("%{x} 1")
    expect(page.locator("#found")).to_have_text("15 items")
    page.locator(".outcomes input:checked").press("ArrowRight")
    expect(page.locator("#found")).to_have_text("2 items")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#opened h2")).to_have_text(f"{HOSTILE} 10?")
    wanted = {"category": "even", "search": "%{x} 1", "outcome": "broke"}
    assert view_of(page.url) == wanted | {"item": "q10", "cell": "fog:3/direct/0"}

    sent = open_report(page.url, width)
    expect(sent.locator("#opened h2")).to_have_text(f"{HOSTILE} 10?")
    sent.locator("#opened select").select_option("pixelate")
    expect(sent.locator(".chosen")).to_have_attribute("data-cell", "pixelate:1/direct/0")
    assert listed(sent) == ["q10", "q12"]
    assert_sound(sent)

    page.keyboard.press("Escape")
    expect(page.locator("#entries a").first).to_be_focused()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    download.value.save_as(tmp_path / "excerpt.json")
    again = site.client.run(fake_checkpoint, tmp_path / "excerpt.json", corruptions="none")
    assert {cell.item for cell in site.client.predictions(again.id).cells} == {"q10", "q12"}
    page.go_back()
    expect(page.locator("#item")).to_be_visible()

    page.evaluate("location.hash = '#cells?corruption=snow&item=absent'")
    expect(page.locator("#found")).to_have_text("This report has no corruption 'snow'.")
    expect(page.locator("#opened")).to_have_text("This report has no item 'absent'.")
    assert all("Failed to load resource" in fault for fault in browse.faults)
    browse.faults.clear()


def test_a_broken_floor_leads_to_its_cells_and_says_which_images_were_left_out(
    gate_of, addresses, open_report, monkeypatch, width
):
    monkeypatch.setattr(gallery, "MOST_FURTHER", 2)
    cells = hidden_damage(30, SMALL_GRID, 14)[1]
    gate = gate_of(cells, cells, Policy(rules=[Rule(metric="corrupted_accuracy", floor=0.99)]))
    in_file, served = (open_report(address, width) for address in addresses(gate))
    for page in (in_file, served):
        page.locator("#rules a").click()
        page.get_by_label("Beyond the limit 14", exact=True).click()
        expect(page.locator("#found")).to_have_text("14 items")
        page.locator("#entries a").last.click()
        page.locator("#opened article:visible").last.scroll_into_view_if_needed()
    expect(in_file.locator("#opened article:visible").last).to_contain_text("Left out of this file")
    expect(served.locator("#opened article:visible").last.locator("img")).to_be_visible()


def test_any_rationale_of_30_items_in_three_modes_can_be_opened(
    site, addresses, open_report, tmp_path
):
    Bench(site.backend)
    run = site.client.run(
        write_persuadable(tmp_path / "model"),
        [example(number, answer="no") for number in range(30)],
        modes="all",
        judges={"model": str(write_judge(tmp_path / "judge")), "consistency": "llm"},
        editor={"kind": "dataset"},
    )
    for address, width in zip(addresses(run), (360, 1280), strict=True):
        page = open_report(address, width)
        for mode in MODES:
            page.locator("[name=mode]").select_option(mode)
            last = page.locator("#entries a").last
            expect(last).to_have_attribute("href", re.compile(f"mode={mode}"))
            expect(page.locator("#found")).to_have_text("30 items")
            last.click()
            expect(page.locator("article.chosen")).to_have_attribute("data-cell", f"clean/{mode}/0")
            if mode != "direct":
                reasons = page.locator("details.chosen")
                expect(reasons).to_contain_text("The plan: ")
                reasons.locator(".shots").scroll_into_view_if_needed()
                expect(reasons.locator("img")).to_have_count(4)
                assert_item_fits(page)
            page.get_by_role("button", name="Close").click()


def test_a_large_runs_page_waits_for_its_report_and_keeps_the_view(
    site, gate_of, browse, monkeypatch
):
    gate = gate_of(*hidden_damage(30, SMALL_GRID, 14))
    may_read, read = threading.Event(), reports.results.predictions_of
    monkeypatch.setattr(reports, "_MANY_CELLS", 10)
    monkeypatch.setattr(reports.results, "predictions_of", lambda *a: may_read.wait() and read(*a))
    try:
        page = browse(f"{site.url}/runs/{gate.id}#cells?outcome=broke", site.url)
        expect(page.locator("h1")).to_have_text("Reading 210 cells")
    finally:
        may_read.set()
    expect(page.locator("#found")).to_have_text("14 items")


def test_the_diamond_covers_no_digit(browse, tmp_path, width):
    # Every square is an illusory gain: one answer turns right, and another grows unsure.
    moves = {"a": ((0.49, 0.51), (0.51, 0.49)), "b": ((1, 0), (0.6, 0.4))}
    cells = [
        vlmgauge.Cell(item, 0, *condition, probs[condition != CLEAN])
        for item, probs in moves.items()
        for condition in (CLEAN, *FULL_GRID)
    ]
    vlmgauge.write_report(vlmgauge.Predictions(cells), tmp_path / "report.html")
    page = browse((tmp_path / "report.html").as_uri(), width=width)
    gaps = page.locator(".illusory:visible").evaluate_all("""squares => squares.map((square) => {
      const [box, mark] = [square.getBoundingClientRect(), getComputedStyle(square, "::before")];
      const digits = square.firstElementChild.getBoundingClientRect();
      const side = parseFloat(mark.width) + (mark.boxSizing === "border-box" ? 0 : 2);
      const x = box.right - parseFloat(mark.right) - side / 2;
      const y = box.top + square.clientTop + parseFloat(mark.top) + side / 2;
      const away = Math.max(x - digits.right, 0) + Math.max(digits.top - y, 0);
      return away - side / Math.SQRT2;
    })""")
    assert len(gaps) == 190
    assert min(gaps) >= 0
    assert_sound(page)
