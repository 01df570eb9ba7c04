"""The Python API as a program meets it: every name is imported, so it may be defined anywhere.

A description maps each fact, such as `vlmgauge:Run.ended` or `vlmgauge:BusyError extends
ServiceError`, to a signature, or to None if it has none. griffe compares the signatures.
"""

import inspect
import pkgutil
import re
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from typing import Any, Unpack, get_args, get_origin, is_typeddict

import griffe
from pydantic import BaseModel, TypeAdapter
from vlmgauge.settings import Settings

import vlmgauge

_ROOT = Path(__file__).parents[2]
_ANY_DEFAULT = "..."
"""Stands for a default that the signature does not tell, or that depends on the machine."""


def public_names():
    """What this tree offers, each as `module` or `module:name`."""
    found = list(pkgutil.walk_packages(vlmgauge.__path__, "vlmgauge."))
    names = {one.name for one in found if "._" not in one.name}
    packages = [one.name for one in found if one.ispkg and one.name in names]
    for package in ("vlmgauge", "vlmgauge_services.corruption", *packages):
        names |= {f"{package}:{name}" for name in getattr(import_module(package), "__all__", ())}
    return names | {"vlmgauge:__version__", *_documented_names()}


def _documented_names():
    for path in (_ROOT / "README.md", *_ROOT.glob("docs/*.md"), *_ROOT.glob("deploy/*.py")):
        text = path.read_text()
        for module, names in re.findall(r"from (vlmgauge[\w.]*) import (\w+(?:, \w+)*)", text):
            yield from (f"{module}:{name}" for name in names.split(", "))
        # Neither the gRPC services in `vlmgauge.v1` nor the entry points' group are Python names.
        for dotted in re.findall(r"\bvlmgauge(?:_services)?(?!\.v1\.|\.plugins)(?:\.\w+)+", text):
            is_module = inspect.ismodule(pkgutil.resolve_name(dotted))
            yield dotted if is_module else ":".join(dotted.rsplit(".", 1))


def names_in(description):
    return {re.match(r"[\w.]+(:\w+)?", fact)[0] for fact in description}


def describe(names):
    """The facts about those of the names that can be imported."""
    facts, first_names = {}, {}
    for name in sorted(names, key=lambda name: name.split(":")):
        try:
            found = pkgutil.resolve_name(name if ":" in name else f"{name}:")
        except (ImportError, AttributeError):
            continue
        if not inspect.isclass(found):
            facts |= _member_facts(name, found)
        elif (first := first_names.setdefault(found, name)) != name:
            # `except` and `isinstance` need one class under both names, and not a copy.
            facts[f"{name} is {first}"] = None
        else:
            facts |= _class_facts(name, found)
    return facts


def breaks(pinned, now):
    found = [f"{fact}: no longer so" for fact in pinned if fact not in now]
    for fact, signature in pinned.items():
        if signature and fact in now:
            old = _parse(f"def f{signature}: ...")
            new = _parse(f"def f{now[fact]}: ..." if now[fact] else "f = None")
            for one in griffe.find_breaking_changes(old, new):
                is_default = one.kind is griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT
                if not (is_default and one.old_value.default == _ANY_DEFAULT):
                    parameter = getattr(one.old_value or one.new_value, "name", "")
                    found.append(f"{fact}({parameter}): {one.kind.value}")
    return found


def reached_by_plain_import(modules):
    """Those that `import vlmgauge` alone gives. This process has imported too much to tell."""
    script = "import sys, vlmgauge; print(*(m for m in sys.argv[1:] if hasattr(vlmgauge, m)))"
    return subprocess.check_output([sys.executable, "-c", script, *modules], text=True).split()


def variables():
    prefix = Settings.model_config["env_prefix"]
    return [(it.alias or prefix + name).upper() for name, it in Settings.model_fields.items()]


def _class_facts(name, cls):
    facts = {name: _signature(cls)}
    if is_typeddict(cls):
        return facts
    for base in cls.__mro__[1:]:
        if issubclass(base, Exception) or base in (BaseModel, tuple):
            facts[f"{name} extends {base.__name__}"] = None
    members = set()
    for base in cls.__mro__:
        if base.__module__.startswith("vlmgauge"):
            members |= {*vars(base), *inspect.get_annotations(base), *_set_by_constructor(base)}
    for member in sorted(members - {"model_config"}):
        if member[0] != "_" or member in ("__enter__", "__aenter__", "__iter__", "__len__"):
            facts |= _member_facts(f"{name}.{member}", getattr(cls, member, None))
    return facts


def _set_by_constructor(cls):
    """Such attributes exist only on an instance, so they are read from the source."""
    if getattr(cls, "_is_protocol", False):
        return ()
    # A constructor that is inherited or generated has no source here.
    with suppress(KeyError, OSError, TypeError):
        return _parse(f"class C:\n{inspect.getsource(vars(cls)['__init__'])}")["C"].attributes
    return ()


def _member_facts(name, found):
    if not (inspect.isfunction(found) or inspect.ismethod(found)):
        return {name: None}
    is_async = inspect.iscoroutinefunction(found) or inspect.isasyncgenfunction(found)
    return {name: _signature(found)} | ({f"{name} is async": None} if is_async else {})


def _signature(found):
    """Without annotations, and with the keywords of `**options` spelt out."""
    if is_typeddict(found):
        parameters = _keywords(found)
    elif inspect.isclass(found) and issubclass(found, BaseModel):
        parameters = [
            Parameter(field.alias or name, Parameter.KEYWORD_ONLY, default=_field_default(field))
            for name, field in found.model_fields.items()
        ]
    else:
        try:
            parameters = list(inspect.signature(found).parameters.values())
        except ValueError:  # A class with a built-in constructor, such as an exception.
            return None
        # griffe takes `**options` to accept anything, so only keywords that are declared count.
        if parameters and parameters[-1].kind is Parameter.VAR_KEYWORD:
            hint = parameters.pop().annotation
            # This one alone, since another may name what is imported only for type checkers.
            hint = eval(hint, inspect.unwrap(found).__globals__) if isinstance(hint, str) else hint
            parameters += _keywords(*get_args(hint)) if get_origin(hint) is Unpack else []
    plain = [it.replace(annotation=it.empty, default=_plain(it.default)) for it in parameters]
    return str(inspect.Signature(plain)).replace("=Ellipsis", f"={_ANY_DEFAULT}")


def _keywords(options):
    required = dict.fromkeys(options.__required_keys__, Parameter.empty)
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=required.get(name, ...))
        for name in options.__annotations__
    ]


def _field_default(field):
    return Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)


def _plain(default):
    """As JSON would hold it. A record leaves out its own defaults, since it may gain fields."""
    if default is Parameter.empty:
        return default
    if default is ... or isinstance(default, Path):
        return ...
    return TypeAdapter(Any).dump_python(
        default,
        mode="json",
        exclude_defaults=True,
        round_trip=True,
        fallback=lambda it: type(it).__name__,
    )


def _parse(source):
    return griffe.visit("pinned", Path("pinned.py"), source)
