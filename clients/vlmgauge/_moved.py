"""Keeps the import paths of earlier releases working, for modules that have since moved."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_IN_CORE = (
    *("cells", "conditions", "edits", "errors", "images", "items", "monitors", "prompt_library"),
    *("prompts", "provenance", "records", "settings", "summary"),
)
_MOVED: dict[str, tuple[str, ...]] = {
    **{name: (f"core.{name}",) for name in _IN_CORE},
    **dict.fromkeys(("cli.cache", "cli.checkpoint"), ("cli.storage",)),
    **{f"cli.{kind}_flags": ("cli.option_flags",) for kind in ("judge", "persuasion", "shared")},
    "cli.score": ("cli.compare",),
    "cli.steps": ("cli.progress",),
    "comparison.findings": ("comparison.paired",),
    "comparison.grid": ("comparison.pairing",),
    "comparison.policy_file": ("comparison.policy",),
    "comparison.stopping": ("comparison.gate",),
    "metrics.temperature": ("metrics.formulas",),
    "report.pages": ("report.rendering",),
    "report.selection": ("report.cases",),
    "selecting.card": ("curation.selecting.writing",),
    "teaching.conversations": ("curation.teaching.export",),
    "teaching.splits": ("curation.teaching.curation",),
    "persuasion": ("core.modes", "tasks.persuasion"),
    "pixels": ("core.pixels", "wire.messages"),
    "runs": ("core.runs", "core.specs", "datasets"),
    "comparison.results": ("core.verdicts",),
    "judging.judgements": ("core.judges",),
    "judging.rationales": ("core.judges",),
    "judging.spec": ("core.judges",),
    "predictions.formats": ("predictions.writing", "tables.reader", "tables.text"),
    "selecting": ("curation.selecting",),
    "teaching": ("curation.teaching",),
}
"""Each old module of `vlmgauge`, and the modules that now hold its names."""


def _homes(old: str) -> list[str]:
    package, _, name = old.partition(".")
    if package != "vlmgauge":
        return []
    if name in _MOVED:
        return [f"vlmgauge.{new}" for new in _MOVED[name]]
    parent, _, child = old.rpartition(".")
    moved_along = (f"{new}.{child}" for new in _homes(parent))
    return [new for new in moved_along if find_spec(new)]


class _Importer:
    """An import hook that gives, for an old path, the very objects of the new modules."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not (homes := _homes(name)):
            return None
        is_package = hasattr(import_module(homes[0]), "__path__")
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in reversed(_homes(module.__name__)):
            names = vars(import_module(home)).items()
            vars(module).update({name: it for name, it in names if not name.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Importer())


def moved_module(name: str) -> ModuleType:
    """Serves `vlmgauge.errors` and its like after a plain `import vlmgauge`."""
    if name not in _MOVED:
        raise AttributeError(f"module 'vlmgauge' has no attribute {name!r}")
    return import_module(f"vlmgauge.{name}")
