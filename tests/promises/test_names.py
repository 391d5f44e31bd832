"""What is public and can be read off the code. `docs/compatibility.md` explains the words in `public/`."""

import dataclasses
import enum
import inspect
import json
import re
from functools import cached_property
from importlib.metadata import distribution

import click
import msgspec
import pytest
from msgspec import inspect as types
from promises import snapshots
from promises.examples import SOURCE, event_types

import longstride
import longstride.testing
from longstride.agent.result import EXIT_CODES
from longstride.models.providers import PROVIDERS
from longstride.surfaces.cli import stride
from longstride.surfaces.mcp import tools
from longstride.surfaces.web import actions, routes
from longstride.workspace.remote import transports


def commands(command=stride, path="stride"):
    words, arguments = [], [it for it in command.params if isinstance(it, click.Argument)]
    for number, it in enumerate(arguments, 1):
        words += [f"ARG{number}", *[f"[ARG{number}]"] * (not it.required), *[f"ARG{number}..."] * (it.nargs < 0)]
        words += [f"ARG{number}={choice}" for choice in getattr(it.type, "choices", ())]
    for it in (it for it in command.params if isinstance(it, click.Option)):
        values = [""] if it.is_flag else [f"={choice}" for choice in getattr(it.type, "choices", [""])]
        ends = [*values, *["=..."] * it.multiple, *["=×2"] * (it.nargs == 2)]
        words += [name + end for name in (*it.opts, *it.secondary_opts) for end in ends]
    found, context = {path: words}, click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= commands(command.get_command(context, name), f"{path} {name}")
    return found


def structs(kind, found, *, defaults=False):
    """The fields of every struct in this type, and the values of its enums."""

    def walk(it, subject):
        if isinstance(it, types.StructType | types.EnumType):
            subject = _name_of(it.cls)
            if subject in found:
                return
        if isinstance(it, types.StructType):
            found[subject] = [*[f"type={it.tag}"] * bool(it.tag), *(_field(field, defaults) for field in it.fields)]
            for field in it.fields:
                walk(field.type, f"{subject}.{field.encode_name}")
        elif isinstance(it, types.EnumType | types.LiteralType):
            values = it.values if isinstance(it, types.LiteralType) else it.cls
            found[subject] = [str(value).replace(" ", "␣") for value in values]
        else:
            parts = (getattr(it, name, None) for name in ("type", "item_type", "key_type", "value_type"))
            for part in (*filter(None, parts), *getattr(it, "types", ()), *getattr(it, "item_types", ())):
                walk(part, subject)

    walk(types.type_info(kind), "")
    return found


def _name_of(kind):
    """A goal's events share some names with a session's."""
    return "goal " * kind.__module__.endswith("goal_events") + kind.__name__


def _field(field, defaults):
    if field.required or not defaults:
        return field.encode_name
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return f"{field.encode_name}={json.dumps(msgspec.to_builtins(value), separators=(',', ':'))}"


def exports(subject, it):
    if not inspect.isclass(it):
        return {subject: _parameters(it) if inspect.isfunction(it) else []}
    if issubclass(it, enum.Enum):
        return {subject: [f"{member.name}={member.value}" for member in it]}
    found = {subject: [f"is:{base.__name__}" for base in it.__mro__[1:] if issubclass(base, Exception)]}
    found[subject] += [field.name for field in dataclasses.fields(it)] if dataclasses.is_dataclass(it) else []
    for name, member in vars(it).items():
        if isinstance(member, property | cached_property):
            found[subject] += [name] * (not name.startswith("_"))
        elif inspect.isfunction(member) and (not name.startswith("_") or name in ("__enter__", "__add__")):
            found[f"{subject}.{name}"] = _parameters(member)
    return found


def _parameters(function):
    words = []
    for number, it in enumerate((it for it in inspect.signature(function).parameters.values() if it.name != "self"), 1):
        default = "" if it.default is it.empty else f"={it.default!r}"
        words += {
            it.POSITIONAL_ONLY: [f"{number}{default}"],
            it.POSITIONAL_OR_KEYWORD: [f"{number}:{it.name}{default}"],
            it.KEYWORD_ONLY: [it.name + default],
            it.VAR_POSITIONAL: ["*"],
            it.VAR_KEYWORD: ["**"],
        }[it.kind]
    return words + ["async"] * inspect.iscoroutinefunction(function)


def test_commands_and_flags(keeps):
    keeps("commands", commands())


def test_variables_exit_codes_providers_and_entry_points(keeps):
    """A variable is public once the docs name it, and is gone when they or the code no longer do."""

    def named_in(folder, pattern):
        return {it for path in folder.rglob(pattern) for it in re.findall(r"\bSTRIDE_\w*[A-Z]\b", path.read_text())}

    found = {
        "variables": named_in(SOURCE, "*.py") & named_in(SOURCE.parents[1] / "docs", "*.md"),
        "exit codes": [f"{outcome}={code}" for outcome, code in EXIT_CODES.items()],
        "entry points that it offers": [f"{it.group}:{it.name}" for it in distribution("longstride").entry_points],
        "entry points that it loads": [transports.GROUP],
    }
    for it in PROVIDERS.values():
        found[f"provider {it.name}/"] = [*it.key_variables, *filter(None, [it.url_variable])]
    keeps("environment", found)


def test_python_exports(keeps):
    found = {}
    for module in (longstride, longstride.testing):
        for name in module.__all__:
            found |= exports(f"{module.__name__}.{name}", getattr(module, name))
    with longstride.testing.ScriptedModel() as model:
        found["longstride.testing.ScriptedModel"] += [it for it in vars(model) if not it.startswith("_")]
    keeps("python", found | exports("a step", type(longstride.testing.say(""))))


def test_mcp_tools(keeps):
    found = {}
    for name, tool in tools.TOOLS.items():
        found[f"tool {name}"] = [*tool.__struct_fields__, f"gives:{tool.gives.__name__}"]
        structs(tool.gives, found)
    keeps("mcp", found)


def test_routes_and_what_they_take(keeps):
    [api] = (it for it in routes.Routes(None, None, None, None).app().routes if hasattr(it, "routes"))
    found = {f"{method} {api.path}{it.path}": [] for it in api.routes for method in it.methods - {"HEAD"}}
    for body in (actions.Start, actions.Answer, *actions.OF_WORK.values(), routes.Invite, routes.Pair, routes.Query):
        structs(body, found)
    keeps("routes", found)


def test_stored_fields_and_their_defaults(keeps):
    """A value that equals its default is not stored, so another default would change what old journals say."""
    found = {}
    for kind in event_types():
        structs(kind, found, defaults=True)
    keeps("stored", found)


def test_a_snapshot_only_grows_and_only_when_asked(tmp_path):
    def compare(found, *, record=False):
        snapshots.compare("names", found, record=record, folder=tmp_path)

    first = {"stride run": [f"--flag{number}" for number in range(40)], "stride demo": []}
    compare(first, record=True)
    compare(first)
    for record in (False, True):
        for less in ({"stride run": first["stride run"]}, first | {"stride run": first["stride run"][1:]}):
            with pytest.raises(AssertionError, match="are gone"):
                compare(less, record=record)
    with pytest.raises(AssertionError, match=r"--record`\.\nstride demo\n    --json\n$"):
        compare(first | {"stride demo": ["--json"]})
