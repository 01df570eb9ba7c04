"""Loading a plug-in, and what its identity covers."""

import os
import subprocess
import sys

import pytest

from vlmgauge import PluginError, load_plugins
from vlmgauge.core.conditions import CORRUPTION_REGISTRY

SOURCE = """
GAIN = 3

def helper(image):
    return image // 2

@vlmgauge.corruption("glare", version=1)
def glare(image, severity, rng):
    return helper(image) + GAIN  # brighter

@vlmgauge.corruption("dusk")
def dusk(image, severity, rng):
    return image // 4
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("+ GAIN", "- GAIN", True),
        ("GAIN = 3", "GAIN = 4", True),
        ("image // 2", "image // 3", True),
        ("version=1", "version=2", True),
        ("# brighter", "# much brighter", False),
        ("image // 4", "image // 5", False),
    ],
)
def test_an_identity_covers_what_the_function_rests_on(plugin, old, new, changes):
    plugin(SOURCE)
    before = CORRUPTION_REGISTRY.identity("glare")
    plugin(SOURCE.replace(old, new))
    assert (CORRUPTION_REGISTRY.identity("glare") != before) == changes


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_library", r"mine\.py cannot be imported: ModuleNotFoundError"),
        ("def broken(:", r"mine\.py cannot be imported: SyntaxError"),
        ("raise SystemExit(0)", r"mine\.py cannot be imported: SystemExit"),
        (SOURCE.replace('"dusk"', '"fog"'), r"mine\.py names its corruption 'fog', but vlmgauge"),
        (SOURCE.replace('"dusk"', '"glare"'), r"'glare', but the plug-in .*mine\.py has one"),
        (SOURCE.replace('"dusk"', '"a:b"'), r"mine\.py cannot name its corruption 'a:b'"),
    ],
)
def test_a_broken_plugin_is_named_and_leaves_nothing_behind(plugin, source, message):
    with pytest.raises(PluginError, match=message):
        plugin(source)
    assert "glare" not in CORRUPTION_REGISTRY


@pytest.mark.parametrize("name", ["absent.py", "absent_module"])
def test_a_missing_plugin_is_named(name):
    with pytest.raises(PluginError, match=f"{name} cannot be imported"):
        load_plugins(name)


def test_an_installed_package_needs_no_flag(tmp_path):
    (tmp_path / "ours.py").write_text(
        "import vlmgauge\n"
        "@vlmgauge.metric('doubt', worse='higher')\n"
        "def doubt(cells):\n"
        "    return 1 - cells.confidence\n"
    )
    (info := tmp_path / "ours-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ours\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[vlmgauge.plugins]\nours = ours\n")
    script = (
        "import vlmgauge\n"
        "cells = [vlmgauge.Cell('a', 0, probs=(0.75, 0.25))]\n"
        "print(vlmgauge.score_predictions(vlmgauge.Predictions(cells)).metrics['doubt'].value)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"0.25\n"
