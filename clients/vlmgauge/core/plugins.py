"""Loads plug-ins: the files and modules that an operator names, and installed packages."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from vlmgauge.core.errors import PluginError
from vlmgauge.core.fingerprints import own_texts
from vlmgauge.core.registry import REGISTRIES

ENTRY_POINT_GROUP = "vlmgauge.plugins"

_loaded_files: dict[Path, bytes] = {}


def load_plugins(*plugins: str | os.PathLike[str]) -> None:
    """Run these files or modules, and every installed plug-in, so that they register what they add.

    A file that is loaded already is run again only if it has changed. If a module that it imports
    has changed, that is an error, since Python would go on running the old one.

    Examples:
        >>> vlmgauge.load_plugins("glare.py", "my_team.metrics")
    """
    _load_installed()
    for plugin in absolute(plugins):
        _load(plugin, partial(_run_file if _is_file(plugin) else import_module, plugin))


def absolute(plugins: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    """The plug-ins as a process with another working folder must name them."""
    names = (os.fspath(plugin) for plugin in plugins)
    return tuple(str(Path(name).resolve()) if _is_file(name) else name for name in names)


def _is_file(plugin: str) -> bool:
    return plugin.endswith(".py") or os.sep in plugin


@cache
def _load_installed() -> None:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        _load(f"{entry.name} ({entry.value})", entry.load)


def _load(plugin: str, run: Callable[[], object]) -> None:
    try:
        run()
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"The plug-in {plugin} cannot be imported: {type(error).__name__}: {error}"
        ) from error


def _run_file(file: str) -> None:
    path = Path(file)
    code = path.read_bytes()
    name = _imported_as(path) or _module_name(path)
    if _loaded_files.get(path) == code or _imported_as(path):
        list(own_texts(name))  # Refuses a file that has changed and cannot be run again.
        return
    # As for a script, but last, so that nothing in its folder shadows an installed library.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    _forget(name)
    _loaded_files.pop(path, None)
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__spec__ = file, ModuleSpec(name, None)
    try:
        # An import could run stale bytecode, which it checks only by size and by whole seconds.
        exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    except BaseException:
        _forget(name)
        raise
    _loaded_files[path] = code


def _module_name(path: Path) -> str:
    return f"_vlmgauge_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def _imported_as(path: Path) -> str | None:
    """Its name, if the program imported the file itself, and so has its registrations already."""
    files = {n: getattr(sys.modules.get(n), "__file__", None) for n in (path.stem, "__main__")}
    return next((name for name, it in files.items() if it and Path(it).resolve() == path), None)


def _forget(module: str) -> None:
    sys.modules.pop(module, None)
    for registry in REGISTRIES:
        registry.forget(module)
