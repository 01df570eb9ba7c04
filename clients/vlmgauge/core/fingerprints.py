"""Digests a plug-in's source, so that an edit to it is never answered from the cache."""

import ast
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from vlmgauge.core.errors import PluginError

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Source:
    """The code behind one registration, as it was when it ran. Its file may change later."""

    module: str
    definition: str
    """The name of the function or class."""
    file: str | None
    """None for what was typed into a notebook or an interpreter."""
    text: str
    imported: tuple[str, ...]
    """The text of the plug-in's own modules that it imports."""

    @classmethod
    def of(cls, code: Any) -> Self:
        if not inspect.isclass(code) and not inspect.isfunction(code := inspect.unwrap(code)):
            raise PluginError(f"Only a function or a class can be registered, not {code!r}.")
        module = sys.modules.get(code.__module__)
        if module is not None and (file := getattr(module, "__file__", None)) and _text(file):
            imported = (_text(other) for other in sorted(_own_imports(module, {file})))
            return cls(code.__module__, code.__name__, file, _text(file), tuple(imported))
        return cls(code.__module__, code.__name__, None, _typed_text(code), ())

    @property
    def origin(self) -> str:
        return self.file or self.module

    def redefines(self, earlier: "Source") -> bool:
        """Whether this is a notebook's cell that is being run again."""
        same = (self.module, self.definition) == (earlier.module, earlier.definition)
        return same and self.file is None

    def digest(self, registered: Iterable["Source"]) -> str:
        """Of the whole file, but for its comments and the other registrations that it holds.

        So an edit to a helper or a constant changes it, and an edit to a neighbour does not.
        """
        if self.file is None:
            return _digest(self.text)
        neighbours = {other.definition for other in registered if other.module == self.module}
        own = _without(self.text, frozenset(neighbours - {self.definition}))
        return _digest(own, *self.imported)


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _text(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _typed_text(code: Any) -> str:
    """A notebook keeps the text of its functions. An interpreter may keep only their bytecode."""
    members = vars(code).values() if inspect.isclass(code) else [code]
    functions = [member.__code__ for member in members if inspect.isfunction(member)]
    return "".join(
        "".join(linecache.getlines(function.co_filename))
        or repr((function.co_code, function.co_consts, function.co_names))
        for function in functions
    )


@lru_cache(maxsize=256)
def _without(text: str, neighbours: frozenset[str]) -> str:
    """The module without those definitions, unless what remains refers to them."""
    body = ast.parse(text).body
    while True:
        kept = [n for n in body if not (isinstance(n, _Definition) and n.name in neighbours)]
        used = {n.id for node in kept for n in ast.walk(node) if isinstance(n, ast.Name)}
        if not neighbours & used:
            return "\n".join(map(ast.unparse, kept))
        neighbours -= used


def _own_imports(module: ModuleType, seen: set[str]) -> Iterator[str]:
    """The files that a module imports, directly or not, from its own package or folder."""
    file = str(module.__file__)
    for name in _imported_names(module):
        other = sys.modules.get(name)
        other_file = getattr(other, "__file__", None) or ""
        if other is None or not other_file.endswith(".py") or other_file in seen:
            continue
        same_package = name.partition(".")[0] == module.__name__.partition(".")[0]
        if same_package or Path(other_file).parent == Path(file).parent:
            seen.add(other_file)
            yield other_file
            yield from _own_imports(other, seen)


def _imported_names(module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(_text(str(module.__file__)))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
