import pytest

from tests.pages.site import Site
from tests.report.test_browser import browse  # noqa: F401
from tests.stack.samples import GRID


@pytest.fixture
def site(tmp_path):
    running = Site(home=tmp_path / "home", max_loaded_models=4)
    yield running
    running.close()


@pytest.fixture
def run(site, fake_checkpoint, questions):
    return site.client.run(fake_checkpoint, questions, line="main", **GRID)


@pytest.fixture(params=[1280, 360], ids=["laptop", "phone"])
def width(request):
    return request.param


@pytest.fixture
def visit(site, browse, width):  # noqa: F811
    return lambda path: browse(site.url + path, site.url, width)
