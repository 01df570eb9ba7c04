"""A plug-in in a file, as a user writes one."""

import sys
from textwrap import dedent

import pytest

from vlmgauge import load_plugins
from vlmgauge.core.registry import REGISTRIES


@pytest.fixture
def plugin(tmp_path):
    """Writes the source to mine.py and loads it. A second call is an edit of that file."""
    file = tmp_path / "mine.py"

    def load(source):
        file.write_text("import numpy as np\nimport vlmgauge\n" + dedent(source))
        load_plugins(file)

    yield load
    for name, module in list(sys.modules.items()):
        if name.startswith("_vlmgauge_plugin_") and module.__file__ == str(file.resolve()):
            del sys.modules[name]
            for registry in REGISTRIES:
                registry.forget(name)
