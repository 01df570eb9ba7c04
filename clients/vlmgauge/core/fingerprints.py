"""Digests a plug-in's source, so that an edit to it is never answered from the cache.

The digest covers the file, and the modules that it imports from its own folder or, if it is
installed, its own package. It leaves out comments and other registrations.

For a function that was typed into a notebook, it covers the numbers, texts and functions that it
reads from other cells, and no other object. So while one is registered, other than a metric,
`evaluate` reads nothing from the cache.
"""

import ast
import dis
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

from vlmgauge.core.errors import PluginError

_OWN_PACKAGES = ("vlmgauge", "vlmgauge_services")
_DECORATORS = ("corruption", "metric", "task", "scorer", "judge", "editor", "backend")

_first_seen: dict[Path, tuple[object, str]] = {}
"""For each file of a plug-in: the import that ran it, and its text at the time."""


@dataclass(frozen=True)
class PluginSource:
    """The code behind one registration, as it was when it ran. Its file may change later."""

    module: str
    """The one that made the registration."""
    file: str | None
    """None for what was typed into a notebook or an interpreter."""
    execution: CodeType = field(repr=False)
    code: Any = field(repr=False)
    files_digest: str

    @classmethod
    def of(cls, name: str, code: Any) -> Self | None:
        """Of the registration that is being made, or None if vlmgauge itself is making it."""
        if (caller := _caller()) is None:
            return None
        module, texts = caller.f_globals["__name__"], []
        if file := _file_of(module):
            # It is running at this moment, so its text is fresh.
            _first_seen.pop(file, None)
        for root in dict.fromkeys((module, getattr(code, "__module__", module))):
            texts += [_without_others(text, name) for text in own_texts(root)]
        return cls(module, str(file) if file else None, caller.f_code, code, _digest(*texts))

    @property
    def origin(self) -> str:
        return self.file or self.module

    def redefines(self, earlier: "PluginSource") -> bool:
        """Whether its module, or a notebook's cell, is being run again."""
        return self.module == earlier.module and self.execution is not earlier.execution

    @property
    def digest(self) -> str:
        """An edit to a helper or a constant changes it, and an edit to a neighbour does not."""
        return self.files_digest if self.file else _digest(self.files_digest, *_typed(self.code))


def _caller() -> FrameType | None:
    """The plug-in's frame: of those in a row that lie in its folder, the outermost."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals["__name__"].partition(".")[0] in _OWN_PACKAGES:
        if frame.f_code.co_name == "<module>":
            return None
        frame = frame.f_back
    # A helper may register on behalf of the plug-in, whose own text must then count too.
    while frame and frame.f_code.co_name != "<module>" and (outer := frame.f_back):
        inner, other = (_file_of(one.f_globals.get("__name__", "")) for one in (frame, outer))
        if inner != other and not (inner and other and inner.is_relative_to(other.parent)):
            break
        frame = outer
    return frame


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).resolve() if file and file.endswith(".py") and Path(file).exists() else None


def own_texts(module: str) -> Iterator[str]:
    """Of a module, and of all that it imports from its own folder, or package if it is installed.

    The imports are read from the text, since one inside a function has not been made yet.
    """
    top = module.partition(".")[0]
    if top in _OWN_PACKAGES or (file := _file_of(module)) is None:
        return
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    is_installed = root.name in ("site-packages", "dist-packages")
    found = [(module, file)]
    for name, path in found:
        yield (text := _text_as_run(name, path))
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for imported in sorted(set(_imported_names(text, package))):
            stem = root.joinpath(*imported.split("."))
            paths = filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py")))
            if (other := next(paths, None)) and imported.partition(".")[0] not in _OWN_PACKAGES:
                entry = imported, _file_of(imported) or other
                if entry not in found and (not is_installed or imported.split(".")[0] == top):
                    found.append(entry)


def _text_as_run(module: str, path: Path) -> str:
    linecache.checkcache(str(path))
    text = "".join(linecache.getlines(str(path)))
    if module in sys.modules:
        run, then = _first_seen.get(path, (None, text))
        if run is sys.modules[module].__spec__ and then != text:
            # Python would go on running the old code, and its results would get the new one's key.
            raise PluginError(f"{path} has changed since it was imported. Restart Python.")
        _first_seen[path] = sys.modules[module].__spec__, text
    return text


def _imported_names(text: str, package: str) -> Iterator[str]:
    """With the packages above each, which are imported too."""
    for node in ast.walk(ast.parse(text)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _without_others(text: str, name: str) -> str:
    """Without comments, and without other registrations unless what remains refers to them."""
    body = ast.parse(text).body
    others = {node.name for node in body if _registers_another(node, name)}  # type: ignore[attr-defined]
    while True:
        kept = [n for n in body if not (_registers_another(n, name) and n.name in others)]  # type: ignore[attr-defined]
        used = {n.id for node in kept for n in ast.walk(node) if isinstance(n, ast.Name)}
        if not others & used:
            return "\n".join(map(ast.unparse, kept))
        others -= used


def _registers_another(node: ast.stmt, name: str) -> bool:
    match getattr(node, "decorator_list", None):
        case [ast.Call(func=decorator, args=[ast.Constant(value=str(other)), *_])]:
            return other != name and ast.unparse(decorator).rpartition(".")[2] in _DECORATORS
    return False


def _typed(code: Any, seen: tuple[object, ...] = ()) -> Iterator[str]:
    """What a notebook's function is now, with the plain values and functions that it reads."""
    members = vars(code).values() if inspect.isclass(code) else [code]
    for member in members:
        if isinstance(member, bool | int | float | str | tuple):
            yield repr(member)
        elif inspect.isfunction(member) and member not in seen and not _file_of(member.__module__):
            steps = list(_instructions(member.__code__))
            yield repr([(s.opname, s.argval) for s in steps if not inspect.iscode(s.argval)])
            # One that it also writes, such as a counter, is its state and not its setting.
            written = {step.argval for step in steps if step.opname.startswith("STORE")}
            known = member.__globals__ | dict(inspect.getclosurevars(member).nonlocals)
            read = {s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_DEREF")} - written
            for value in (member.__defaults__, *(known.get(name) for name in sorted(read))):
                if not inspect.isclass(value):
                    yield from _typed(value, (*seen, member))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield step
        if inspect.iscode(step.argval):
            yield from _instructions(step.argval)
