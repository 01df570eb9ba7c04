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


HELPERS = {
    "a decorator with no wraps": (
        "def plain(f):\n    return lambda *a: f(*a)",
        "import {0}\n@vlmgauge.corruption('glare')\n@{0}.plain\ndef g(i, s, r): return i // 2",
    ),
    "a factory": (
        "def darken(by):\n    return lambda i, s, r: i // by",
        "from {0} import darken\nvlmgauge.corruption('glare')(darken(2))",
    ),
    "a helper that registers": (
        "import vlmgauge\ndef add(by):\n    vlmgauge.corruption('glare')(lambda i, s, r: i // by)",
        "import {0}\n{0}.add(2)",
    ),
}


@pytest.mark.parametrize(("helper", "source"), HELPERS.values(), ids=HELPERS)
def test_the_plugins_own_text_counts_whoever_made_the_function(plugin, tmp_path, helper, source):
    (tmp_path / f"{tmp_path.name}.py").write_text(helper)
    plugin(source.format(tmp_path.name))
    before = CORRUPTION_REGISTRY.identity("glare")
    plugin(source.replace("2", "3").format(tmp_path.name))
    assert CORRUPTION_REGISTRY.identity("glare") != before


def test_an_import_from_a_subfolder_inside_the_function_counts(tmp_path):
    (tmp_path / "utils").mkdir()
    (tmp_path / "script.py").write_text(
        "import vlmgauge\n"
        "from vlmgauge.core.conditions import CORRUPTION_REGISTRY as registry\n"
        "@vlmgauge.corruption('glare')\n"
        "def glare(image, severity, rng):\n"
        "    from utils.ops import BY\n"
        "    return image // BY\n"
        "first = registry.identity('glare')\n"
        "@vlmgauge.metric('later', worse=None)\n"
        "def later(cells): ...\n"
        "print(first, registry.identity('glare'))\n"
    )
    seen = []
    for by in (2, 30):
        (tmp_path / "utils" / "ops.py").write_text(f"BY = {by}")
        seen.append(subprocess.check_output([sys.executable, tmp_path / "script.py"]).split())
    assert seen[0][0] == seen[0][1] != seen[1][0]


def test_a_helper_that_python_will_not_run_again_is_refused(plugin, tmp_path):
    (helper := tmp_path / "stale_helper.py").write_text("BY = 2")
    plugin(source := f"import stale_helper\n{SOURCE}")
    helper.write_text("BY = 30")
    for text in (source, f"{source}# touched"):
        with pytest.raises(
            PluginError, match=r"stale_helper\.py has changed since it was imported"
        ):
            plugin(text)
