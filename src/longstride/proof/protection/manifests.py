"""Files that hold a runner's settings among much else. Only the runner's keys go back, so a new dependency stays."""

import configparser
import copy
import io
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from longstride import toml
from longstride.proof.protection.layouts import Tool

Key = tuple[str, ...]  # a path into the document; each step is a pattern
Document = dict[str, Any]

_RUNNER_KEYS = {
    "pyproject.toml": """
        tool.pytest tool.tox tool.coverage project.entry-points.pytest11 tool.poetry.plugins.pytest11
        tool.hatch.envs.*.scripts tool.pdm.scripts tool.poe tool.taskipy tool.rye.scripts tool.pixi.tasks""",
    "setup.cfg": "tool:pytest pytest tox:* testenv* coverage:* aliases",
    "package.json": "jest vitest babel mocha ava tap nyc c8 jest-junit",
    "Cargo.toml": """
        test lib.test lib.doctest lib.harness bin.*.test bin.*.harness package.autotests package.build profile.test
        profile.*.debug-assertions profile.*.overflow-checks workspace.default-members workspace.exclude""",
    ".npmrc": "script[-_]shell shell node[-_]options ignore[-_]scripts if[-_]present workspace* prefix",
    ".yarnrc.yml": "yarnPath plugins",
    ".yarnrc": "yarn-path script-shell",
    "pnpm-workspace.yaml": "scriptShell nodeOptions shellEmulator",
}
NAMES = frozenset(_RUNNER_KEYS)


def runner_keys(name: str, tools: Collection[Tool]) -> list[Key]:
    keys = [tuple(key.split(".")) for key in _RUNNER_KEYS[name].split()]
    for tool in tools:
        if name == "pyproject.toml":
            keys += [("tool", table) for table in tool.pyproject.split()]
        own = {"setup.cfg": tool.setup_cfg, "package.json": tool.package_json, "Cargo.toml": tool.cargo}
        keys += [tuple(key.split(".")) for key in own.get(name, "").split()]
    if name == "setup.cfg":
        keys.append(("options.entry_points", "pytest11"))
    return keys


def restore(name: str, old: bytes | None, new: bytes | None, keys: Collection[Key]) -> bytes | None:
    """`new` with the keys as `old` had them. It is `new` itself when none of them differ."""
    form = _FORMS.get(name.rpartition(".")[2], _LINES)
    before, after = _parse(form, old), _parse(form, new)
    if after is None:
        return old
    wanted, found = dict(_select(before or {}, keys)), dict(_select(after, keys))
    if wanted == found:
        return new
    if new is None:
        return old

    def edit(document: Any) -> None:
        for key in found.keys() - wanted.keys():
            del _table(document, key)[key[-1]]
            # An empty table can mean something: to Cargo, [lib] demands a library.
            while (key := key[:-1]) and not _table(document, (*key, "")) and not any(_select(before, [key])):
                del _table(document, key)[key[-1]]
        for key, value in wanted.items():
            if found.get(key) != value and (table := _table(document, key)) is not None:
                table[key[-1]] = value

    text = new.decode("utf-8-sig")
    try:
        restored = form.rewrite(text.replace("\r\n", "\n"), copy.deepcopy(after), edit)
    except (TypeError, ValueError, RecursionError):  # a table has become something else
        return old
    mark = "\ufeff" if new.startswith(b"\xef\xbb\xbf") else ""
    return (mark + restored.replace("\n", "\r\n" if "\r\n" in text else "\n")).encode(errors="backslashreplace")


def _members(node: object) -> Iterable[tuple[str, Any]]:
    """A list of tables, such as Cargo's [[bin]], goes by its members' names."""
    if isinstance(node, list):
        return [(str(member.get("name")), member) for member in node if isinstance(member, MutableMapping)]
    return node.items() if isinstance(node, MutableMapping) else ()


def _select(node: object, keys: Collection[Key], at: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in _members(node):
        rests = [key[1:] for key in keys if name == key[0] or fnmatchcase(name, key[0])]
        if () in rests:
            yield (*at, name), value
        elif rests:
            yield from _select(value, rests, (*at, name))


def _table(document: Any, key: Key) -> Any:
    """The table that holds this key, made if need be; None if it was a list's member that is gone."""
    for step in key[:-1]:
        if isinstance(document, list):
            if (document := dict(_members(document)).get(step)) is None:
                return None
            continue
        if step not in document:
            if step == "bin":
                return None
            document[step] = {}
        document = document[step]
    return document


Edit = Callable[[Any], None]


@dataclass(frozen=True)
class _Form:
    parse: Callable[[str], Any]
    rewrite: Callable[[str, Document, Edit], str]


def _parse(form: _Form, content: bytes | None) -> Document | None:
    try:
        document = {} if content is None else form.parse(content.decode("utf-8-sig").replace("\r\n", "\n"))
    except (ValueError, configparser.Error, TOMLKitError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _parse_toml(text: str) -> Document:
    with suppress(tomllib.TOMLDecodeError):
        return toml.loads(text)
    return tomlkit.parse(text).unwrap()  # slower, but it knows the newer TOML that Cargo takes


def _rewrite_toml(text: str, document: Document, edit: Edit) -> str:
    edit(document)
    # The layout is kept if possible, since a check may lint this file. tomlkit can misplace scattered tables.
    with suppress(Exception):
        edit(styled := tomlkit.parse(text))
        if _parse_toml(kept := tomlkit.dumps(styled)) == document:
            return kept
    return tomlkit.dumps(document)


def _rewrite_json(text: str, document: Document, edit: Edit) -> str:
    edit(document)
    indent = re.search(r"\n([ \t]+)", text)
    return json.dumps(document, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"


class _Ini(configparser.RawConfigParser):
    def __init__(self) -> None:
        super().__init__(default_section="\0")

    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _parse_ini(text: str) -> Document:
    (parser := _Ini()).read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _rewrite_ini(text: str, document: Document, edit: Edit) -> str:
    edit(document)
    (parser := _Ini()).read_dict(document)
    parser.write(written := io.StringIO())
    return written.getvalue()


def _parse_lines(text: str) -> Document:
    """Each top-level setting with its indented lines, word for word. Enough for rc files and flat YAML."""
    settings: dict[str, list[str]] = {}
    indented_lines_belong = bool(re.search(r"^[\w\"']+:(?:\s|$)", text, re.M))
    for block in re.split(r"\n(?=[^\s-])" if indented_lines_belong else r"\n", text):
        name = re.split(r"[\s=:\[]", block.strip(), maxsplit=1)[0].strip("\"'")
        settings.setdefault(name, []).append(block.rstrip() + "\n")
    return {name: "".join(blocks) for name, blocks in settings.items()}


def _rewrite_lines(text: str, document: Document, edit: Edit) -> str:
    edit(document)
    return "".join(document.values())


_LINES = _Form(_parse_lines, _rewrite_lines)
_FORMS = {
    "toml": _Form(_parse_toml, _rewrite_toml),
    "json": _Form(json.loads, _rewrite_json),
    "cfg": _Form(_parse_ini, _rewrite_ini),
}
