"""Takes the manual's picture: python scripts/report_picture.py REPORT.html OUT.png

Use the report that `make demo` names, since its images are the project's own.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from playwright.sync_api import Browser, sync_playwright

_WIDTH = 1180
_PATIENCE_MILLISECONDS = 120_000
# Without these, Chromium looks up and calls its makers' hosts as it starts.
_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium() -> Iterator[Browser]:
    if (program := shutil.which("chromium")) is None:
        raise click.ClickException("There is no chromium on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@click.command()
@click.argument("report", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--through", default="#where", show_default=True, help="The last element shown.")
def main(report: Path, output: Path, through: str) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800}, device_scale_factor=1.5)
        page.set_default_timeout(_PATIENCE_MILLISECONDS)
        page.goto(report.resolve().as_uri())
        page.wait_for_selector(".chart:not(.drawn):visible", state="detached")
        last = page.query_selector(through)
        if last is None or (box := last.bounding_box()) is None:
            raise click.BadParameter(f"The report shows no {through}.", param_hint="--through")
        clip = {"x": 0, "y": 0, "width": _WIDTH, "height": box["y"] + box["height"] + 24}
        page.screenshot(path=output, full_page=True, clip=clip)


if __name__ == "__main__":
    main()
