"""The command line: every command, with its flags by spelling and its arguments by position."""

import click

from vlmgauge.cli import cli


def describe(root=cli):
    return {
        path: {name: _traits(parameter) for name, parameter in parameters.items()}
        for path, parameters in _walk(root, "vlmgauge")
    }


def breaks(pinned, root=cli):
    now = dict(_walk(root, "vlmgauge"))
    found = [f"{path}: is gone" for path in pinned if path not in now]
    for path in filter(now.__contains__, pinned):
        found += [f"{path} {name}: is gone" for name in pinned[path] if name not in now[path]]
        for name, parameter in now[path].items():
            faults = _faults(pinned[path].get(name), parameter)
            found += [f"{path} {name}: {fault}" for fault in faults]
    return found


def _faults(old, parameter):
    if parameter.required and not (old and old.get("required")):
        yield "is now required"
    if old is None:
        return
    new = _traits(parameter)
    for trait in ("values", "multiple", "variable"):
        if trait in old and new.get(trait) != old[trait]:
            yield f"{trait} was {old[trait]} and is now {new.get(trait)}"
    # The type decides, so a choice may become free text that is checked later.
    for choice in old.get("choices", ()):
        try:
            parameter.type.convert(choice, parameter, None)
        except click.BadParameter:
            yield f"refuses {choice}"


def _walk(command, path, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    every = command.get_params(context)
    arguments = [one for one in every if isinstance(one, click.Argument)]
    options = [one for one in every if isinstance(one, click.Option)]
    named = {f"argument {place}": one for place, one in enumerate(arguments, 1)}
    # click keeps the help flag that it first made, which another test may have made without `-h`.
    named |= dict.fromkeys(command.get_help_option_names(context), command.get_help_option(context))
    yield path, named | {name: one for one in options for name in (*one.opts, *one.secondary_opts)}
    if isinstance(command, click.Group):
        if command.invoke_without_command:
            yield f"{path} (alone)", {}
        for name in command.list_commands(context):
            yield from _walk(command.get_command(context, name), f"{path} {name}", context)


def _traits(parameter):
    """`values` is how many it takes: 0 for a switch, and -1 for any number."""
    traits = {
        "required": parameter.required,
        "multiple": parameter.multiple,
        "variable": parameter.envvar,
        "choices": list(getattr(parameter.type, "choices", ())),
    }
    values = 0 if getattr(parameter, "is_flag", False) else parameter.nargs
    return {"values": values} | {name: value for name, value in traits.items() if value}
