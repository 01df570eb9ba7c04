import pytest

from tests.counterfactuals.scene import ColourJudge, Services
from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.editors import Counterfactuals
from vlmgauge_services.model.helpers.calls import EditingCalls
from vlmgauge_services.model.helpers.pool import HelperPool


@pytest.fixture
async def editing(tmp_path):
    settings = Settings(home=tmp_path, embedded=True)
    helpers = HelperPool(settings)
    calls = EditingCalls(settings, helpers)
    yield calls
    await calls.close()
    await helpers.close()


@pytest.fixture
async def services(editing):
    both = Services(editing)
    yield both
    await both.corruption.close()


@pytest.fixture
def opened(services):
    def open_(judge=None, prompts=None, **spec):
        judge = judge or ColourJudge()
        return Counterfactuals.open(EditorSpec(**spec), judge, services, services, prompts)

    return open_
