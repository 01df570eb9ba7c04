"""The report and the served pages in a real browser."""

import shutil

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

import vlmgauge
from scripts import report_picture
from tests.metrics.synthetic import FULL_GRID, make_run
from tests.report.samples import HOSTILE, explained
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack
from tests.stack.samples import GRID, write_dataset
from vlmgauge.core.items import ImageRef

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed"),
]
READ, WRITE = "r" * 32, "w" * 32
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with tokens, and a failed gate whose every name is hostile."""
    folder = tmp_path_factory.mktemp("site")
    changes = {
        number: {"id": f"{HOSTILE}{number}", "question": f"{HOSTILE} {number}?"}
        for number in range(8)
    }
    with (
        ProcessStack(
            home=folder / "home", read_tokens=READ, write_tokens=WRITE, token=WRITE
        ) as stack,
        vlmgauge.Client(stack.http, token=WRITE) as client,
    ):
        stack.client, stack.folder = client, folder
        stack.dataset = client.upload_dataset(write_dataset(folder / "data", 8, changes))
        good, poor = (write_checkpoint(folder / f"{skill}", skill=skill) for skill in (4, -1))
        baseline = client.run(good, stack.dataset, line=HOSTILE, **GRID)
        gate = client.create_gate(baseline.id, poor, stack.dataset, line=HOSTILE, **GRID)
        stack.gate = client.wait(gate.id)
        yield stack


@pytest.fixture
def browse():
    """Opens pages. The test fails if one logs an error, or asks for anything but `home`."""
    faults = []

    def open_page(address, home=None, width=1280, **options):
        def check(route):
            if route.request.url.startswith(home or address):
                route.continue_()
            else:
                faults.append(f"asked for {route.request.url}")
                route.abort()

        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.set_default_timeout(90_000)
        page.route("**/*", check)
        page.on("console", lambda log: log.type in ("error", "warning") and faults.append(log.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(address)
        return page

    # For one test at a time, since Playwright's event loop cannot run beside pytest-asyncio's.
    with report_picture.chromium() as browser:
        open_page.faults, open_page.forgiven = faults, ()
        yield open_page
    assert [fault for fault in faults if not fault.startswith(open_page.forgiven)] == []


def assert_sound(page):
    expect(page.locator(".chart:not(.drawn):visible")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("window.broken") is None
    assert page.locator("svg a, img[onerror]").count() == 0


def assert_failing_case(page):
    case = page.locator(".case:target")
    expect(case).to_be_in_viewport()
    expect(case).to_contain_text(HOSTILE)
    assert case.locator(".odd.no").count() >= 1
    expect(case.locator("img").last).to_have_js_property("naturalWidth", 40)


@pytest.mark.parametrize("width", [1280, 360])
def test_a_gates_report_leads_to_a_failing_case(site, browse, tmp_path, width):
    site.client.write_report(site.gate.id, tmp_path / "gate.html")
    page = browse((tmp_path / "gate.html").as_uri(), width=width)
    expect(page.locator("h1")).to_contain_text("The candidate breaks")
    page.get_by_role("link", name="See the worst cases").click()
    assert_failing_case(page)
    page.locator(".case:target img").last.click()
    expect(page.locator("#zoom")).to_contain_text("given 40 × 32 pixels")
    page.locator("#zoom").click()

    page.get_by_role("button", name="Baseline").click()
    expect(page.locator("#where h3:visible").first).to_contain_text("from clean")
    page.locator(".heat td a:visible").last.click()
    expect(page.locator("#entries a").first).to_contain_text(HOSTILE)
    assert "against=baseline-clean" in page.url

    dot = page.get_by_role("img", name="The ΔS–ΔC plane").last.locator(".textpoint").last
    dot.scroll_into_view_if_needed()
    dot.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(HOSTILE[:30])
    dot.click(force=True)
    expect(page.locator(f"#case-{dot.text_content()}:target")).to_be_in_viewport()
    # This one is folded away.
    page.evaluate("location.hash = '#case-8'")
    expect(page.locator("#case-8")).to_be_in_viewport()

    page.locator("#severity").get_by_label("Corruption", exact=True).select_option(label="Contrast")
    assert_sound(page)
    assert page.locator("#severity .drawn").count() == 4


def test_the_full_grid_and_rationales_fit_a_phone(browse, tmp_path):
    image = ImageRef("0" * 64, 40, 32, "0" * 64)
    reasons = vlmgauge.Predictions([explained("a", "no", 1.0, image, image, image, HOSTILE)])
    for name, predictions in (("grid", make_run(20, FULL_GRID)), ("reasons", reasons)):
        vlmgauge.write_report(predictions, tmp_path / f"{name}.html")
        page = browse((tmp_path / f"{name}.html").as_uri(), width=360)
        assert_sound(page)
    page.get_by_role("link", name="Rationales", exact=True).click()
    expect(page.locator(".claims")).to_contain_text(HOSTILE)

    # The policy is a second line of defence, and this shows that the watch on faults works.
    assert browse.faults == []
    page.evaluate("""document.body.append(
        Object.assign(document.createElement("script"), {text: "window.broken = 1"}))""")
    assert page.evaluate("window.broken") is None
    assert "Content Security Policy" in browse.faults.pop()


def test_the_served_pages_lead_from_the_list_to_a_failing_case(site, browse):
    login = {"username": "anyone", "password": READ}
    page = browse(f"{site.http}/runs", site.http, http_credentials=login)
    assert_sound(page)
    page.locator(".lines a", has_text="</script>").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    assert_sound(page)
    point = page.locator(".chart .point").nth(1)
    point.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(site.gate.id)
    point.click(force=True)
    page.get_by_role("link", name="See the worst cases").click()
    assert page.url == f"{site.http}/runs/{site.gate.id}#case-1"
    assert_failing_case(page)
    assert_sound(page)


def test_a_runs_page_follows_it_and_becomes_its_report(site, browse):
    slow = write_checkpoint(site.folder / "slow", delay=0.5)
    run = site.client.create_run(slow, site.dataset)
    page = browse(
        f"{site.http}/runs/{run.id}",
        site.http,
        360,
        extra_http_headers={"authorization": f"Bearer {READ}"},
    )
    expect(page.locator(".tiles")).to_contain_text("RAS")
    before = page.locator("h1").inner_text()
    expect(page.locator("h1")).not_to_have_text(before)
    expect(page.locator(".hero")).to_contain_text("provisional")
    assert_sound(page)
    site.client.cancel_run(run.id)
    expect(page.locator(".eyebrow")).to_contain_text("Cancelled")
    expect(page.locator("h1")).to_contain_text("of 768 cells")


def test_the_pages_need_a_token_and_the_download_is_the_report(site, tmp_path):
    run = f"/runs/{site.gate.id}"
    for path in ("/runs", run, f"{run}/report.html", "/history?line=x", "/assets/report.js"):
        assert httpx.get(site.http + path).status_code == 401
    with httpx.Client(base_url=site.http, auth=("", READ), timeout=120) as reader:
        faulty = ("/runs/absent", "/history?line=x", "/assets/x", "/history", "/runs?after=x")
        assert [reader.get(path).status_code for path in faulty] == [404, 404, 404, 400, 400]
        downloaded = reader.get(f"{run}/report.html").content
    with vlmgauge.Client(site.grpc, token=READ) as client:
        client.write_report(site.gate.id, tmp_path / "gate.html")
    assert downloaded == (tmp_path / "gate.html").read_bytes()


def test_the_readmes_picture(tmp_path):
    vlmgauge.write_report(make_run(), tmp_path / "report.html")
    arguments = [str(tmp_path / name) for name in ("report.html", "report.png")]
    report_picture.main(arguments, standalone_mode=False)
    with Image.open(tmp_path / "report.png") as picture:
        assert picture.width == 1770
        assert picture.height > 1000
