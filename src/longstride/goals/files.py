"""A goal as TOML: what users write, what the planner answers, and what `export` gives."""

import datetime
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from msgspec import structs

from longstride import toml
from longstride.errors import UsageError
from longstride.goals import rules, times
from longstride.goals.state import PLAN, Goal
from longstride.journal.goal_events import Budget, Terms, Todo
from longstride.policy import hosts
from longstride.settings import Check, converted, nearest, seconds, spelt
from longstride.text import clip, one_line, valid

LARGEST_FILE = 16 * 2**20
LONGEST_COMMAND = 100_000
MOST_LABELS = 10
MOST_SCOPE_LINES, LONGEST_SCOPE_LINE, MOST_WILDCARDS = 1000, 1000, 6
_PLANNERS = ("drop", "retire", "more", "blocked")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


@dataclass(frozen=True)
class Draft:
    terms: Terms = field(default_factory=Terms)
    budget: Budget = field(default_factory=Budget)
    todos: tuple[Todo, ...] = ()
    drop: tuple[str, ...] = ()
    retire: tuple[str, ...] = ()
    more: str = ""
    blocked: str = ""

    @property
    def checks(self) -> list[Check]:
        return [*self.terms.checks, *(it for todo in self.todos for it in (todo.check, todo.when) if it)]


class _Extras(msgspec.Struct):
    drop: tuple[str, ...] = ()
    retire: tuple[str, ...] = ()
    more: str = ""
    blocked: str = ""


def reaches_out(check: Check) -> bool:
    return bool(check.outside or check.allow_hosts or check.allow_local or check.add_dirs)


def read(path: str, known: Collection[str] = ()) -> Draft:
    """`known` are the ids that its todos may come after, beside its own."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise ValueError(f"it is larger than {LARGEST_FILE:,} bytes; put the bulk in files that the tasks name")
        return parse(content.decode("utf-8-sig"), known)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a goal file.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it so, and try again.") from error
    except ValueError as error:
        raise UsageError(f"{path}: {clip(str(error), 1000)}.") from error


def parse(text: str, known: Collection[str] = (), over: Goal | None = None) -> Draft:
    """Raises a ValueError that names what is wrong. A plan is laid `over` its goal, and may say more than a file."""
    try:
        values = toml.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not valid TOML: {error}") from error
    return _draft(values, known, over)


def _draft(table: Mapping[str, Any], known: Collection[str], over: Goal | None) -> Draft:
    values = _keys(table, [*Terms.__struct_fields__, *Budget.__struct_fields__, "todo"], over)
    if isinstance(values.get("slice_time"), str):
        values["slice_time"] = seconds(values["slice_time"])
    terms = _laid(over.terms if over else Terms(), values)
    budget = _laid(over.budget if over else Budget(), values)
    extras = _laid(_Extras(), values)
    if len(tables := values.get("todo", [])) > rules.MOST_TODOS:
        raise ValueError(f"there are {len(tables):,} todos, and a goal takes {rules.MOST_TODOS:,}; split it")
    todos = [_todo(table, number) for number, table in enumerate(tables, 1)]
    ids: dict[str, str] = {}
    for todo in todos:
        if todo.id.casefold() in ids:
            raise ValueError(f"two todos have the id `{todo.id}`; rename one")
        ids[todo.id.casefold()] = todo.id
    ids |= {id.casefold(): id for id in known}

    def named(*names: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(ids.get(name.strip().casefold(), name) for name in names))

    todos = [structs.replace(todo, id=named(todo.id)[0], after=named(*todo.after)) for todo in todos]
    draft = Draft(terms, budget, tuple(todos), named(*extras.drop), named(*extras.retire))
    return checked(replace(draft, more=extras.more.strip(), blocked=extras.blocked.strip()))


def with_terms(draft: Draft, given: Mapping[str, Any], text: str | None) -> Draft:
    """Those of the command line."""
    values = {**given, "text": valid(text).removeprefix("\ufeff").replace("\r\n", "\n").strip()} if text else given
    try:
        msgspec.json.encode(values)  # refuses what is not valid Unicode
        return checked(replace(draft, terms=_laid(draft.terms, values)))
    except ValueError as error:
        raise UsageError(f"The goal cannot be used: {error}.") from error


def checked(draft: Draft) -> Draft:
    terms = draft.terms
    if terms.every:
        if times.due(terms.every, 2e9) <= 2e9 or times.due(terms.every, 2e9) == times.due(terms.every, 3e9):
            raise ValueError(f"`every` is `{terms.every}`, which does not recur; write it like 6h or `0 3 * * *`")
        if not terms.checks:
            raise ValueError("`every` needs `checks`, which tell each round whether there is anything to do")
    for check in draft.checks:
        list(map(hosts.tidy, check.allow_hosts))
    for command in (terms.setup or "", *(check.command for check in draft.checks)):
        if "\0" in command:
            raise ValueError("a command holds a NUL character; take it out")
        if len(command.encode()) > LONGEST_COMMAND:
            raise ValueError(f"a command has more than {LONGEST_COMMAND:,} bytes; put it in a script")
    for scope in {terms.scope, *(todo.scope for todo in draft.todos)} - {()}:
        _vet_scope(scope)
    return draft


def labels_of(names: Iterable[object]) -> tuple[str, ...]:
    """Raises a ValueError. They become part of a queue's name."""
    labels = sorted({str(it).strip().lower() for it in names})
    if wrong := [it for it in labels if not re.fullmatch(r"[\w.=-]{1,40}", it)]:
        raise ValueError(f"`{one_line(wrong[0], 50)}` is no label; use up to 40 letters, digits, `.`, `=` and `-`")
    if len(labels) > MOST_LABELS:
        raise ValueError(f"{len(labels):,} labels are too many; use at most {MOST_LABELS}")
    return tuple(labels)


def _vet_scope(scope: tuple[str, ...]) -> None:
    if len(scope) > MOST_SCOPE_LINES:
        raise ValueError(f"a scope has {len(scope):,} lines, and may have {MOST_SCOPE_LINES:,}; name folders")
    for line in scope:  # each wildcard multiplies the time of a match that fails
        names = line.split("/")
        wildcards = names.count("**") + max(len(re.findall(r"\*+", name)) for name in names)
        if len(line) > LONGEST_SCOPE_LINE or wildcards > MOST_WILDCARDS:
            limits = f"{LONGEST_SCOPE_LINE:,} characters or {MOST_WILDCARDS} wildcards"
            raise ValueError(f"the scope `{one_line(line, 60)}` has more than {limits}; simplify it")
    matcher(scope)


def matcher(scope: tuple[str, ...]) -> Any:
    """Scopes are written as `.gitignore` lines are."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(re.sub(r"^\.(/|$)", lambda it: it[1] or "*", line) for line in scope)
    except (ValueError, re.error) as error:
        names = one_line(", ".join(scope))
        raise ValueError(f"the scope `{names}` cannot be read; write it as lines of a .gitignore") from error


def written(goal: Goal) -> str:
    """Its terms and the todos that still count."""
    parts = [_table(msgspec.to_builtins(goal.terms) | msgspec.to_builtins(goal.budget))]
    return "\n".join(parts + ["[[todo]]\n" + _table(msgspec.to_builtins(it)) for it in todos_of(goal).values()])


def todos_of(goal: Goal) -> dict[str, Todo]:
    live = (item for item in goal.todos.values() if item.live)
    return {it.id: structs.replace(it.todo, check=None) if it.retired else it.todo for it in live}


def _keys(table: Mapping[str, Any], known: list[str], over: Goal | None = None, where: str = "") -> dict[str, Any]:
    known = known + list(_PLANNERS) * bool(over)
    for key in (key for key in table if spelt(key) not in known):
        advice = nearest(spelt(key), known) or f"; the keys are {', '.join(known)}"
        raise ValueError(f"{where}there is no key `{one_line(key, 60)}`{advice}")
    values: dict[str, Any] = {}
    for key, value in ((spelt(key), value) for key, value in table.items()):
        if key == "todo":
            value = values.pop(key, []) + _listed(value)
        if key in values:
            raise ValueError(f"{where}`{key}` is given twice; keep one")
        values[key] = value
    return values


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _word(value: Any) -> Any:
    """An id or a time needs no quotes."""
    return str(value) if type(value) in (int, float, datetime.date, datetime.datetime, datetime.time) else value


def _laid(old: Any, values: Mapping[str, Any]) -> Any:
    given = {key: it for key, it in values.items() if key in old.__struct_fields__}
    new = converted(given, type(old))
    return structs.replace(old, **{key: getattr(new, key) for key in given})


def _todo(table: Any, number: int) -> Todo:
    if not isinstance(table, dict):
        raise ValueError(f"todo {number} must be a [[todo]] table with an `id` and a `task`")
    ids = (_word(it) for key, it in table.items() if spelt(key) == "id")
    name = next((f"`{one_line(it, 60)}`" for it in ids if isinstance(it, str)), number)
    values = _keys(table, list(Todo.__struct_fields__), where=f"in todo {name}, ")
    for key, value in values.items():
        if key in ("check", "when") and value == "":
            values[key] = None
        elif key in ("check", "when"):
            check = value if isinstance(value, dict) else {"command": value}
            values[key] = msgspec.to_builtins(converted(check, Check, f"the {key} of todo {name}"))
        elif key == "after":
            values[key] = list(map(_word, _listed(value)))
        elif key == "labels":
            values[key] = labels_of(map(_word, _listed(value)))
        elif key in ("id", "at"):
            values[key] = _word(value)
    todo = converted(values, Todo, f"todo {name}")
    if not (id := todo.id.strip()) or len(id) > 100 or not id.isprintable() or id in (PLAN, rules.PULL):
        raise ValueError(f"the id of todo {number} must be a short name on one line")
    if not todo.task.strip():
        raise ValueError(f"the task of todo {name} is empty; say what the agent should do")
    try:
        times.due(todo.at or "0", 0)
    except ValueError as error:
        raise ValueError(f"in todo {name}, {error}") from error
    return structs.replace(todo, id=id, task=todo.task.strip())


def _table(values: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in values.items())


def _toml(value: Any) -> str:
    """All that a terminal would not show as it is comes escaped, so what is printed can be read back."""
    match value:
        case str() if "\n" in value:
            return '"""\n' + re.sub(r'[^\n -~]|\\|"(?="|\Z)', _escaped, value) + '"""'
        case str():
            return '"' + re.sub(r'[^ -~]|[\\"]', _escaped, value) + '"'
        case dict() if len(value) > 1:
            return "{ " + ", ".join(f"{key} = {_toml(it)}" for key, it in value.items()) + " }"
        case dict():
            return _toml(value["command"])
        case list() | tuple():
            return f"[{', '.join(map(_toml, value))}]"
    return str(value).lower()


def _escaped(found: re.Match[str]) -> str:
    char, code = found[0], ord(found[0])
    if char in _ESCAPES or char.isprintable():
        return _ESCAPES.get(char, char)
    return f"\\u{code:04x}" if code < 2**16 else f"\\U{code:08x}"
