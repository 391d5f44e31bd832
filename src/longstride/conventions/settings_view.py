"""Settings as a person types and reads them: dotted keys, bare values, sources, and no secrets."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from longstride.conventions.settings_file import SettingsFile
from longstride.errors import UsageError
from longstride.journal.store import Journal
from longstride.policy import config
from longstride.policy.grants import Grants
from longstride.policy.secrets import Secrets
from longstride.policy.shapes import secret_in
from longstride.settings import Server, Settings, nearest, spelt

HIDDEN = "[hidden]"
_PART = r'"[^"]+"|[^."\s]+'
_SECRET_FLAG = r"(?i:key|token|secret|password|auth|authorization)"


def effective(journal: Journal, root: Path, environ: Mapping[str, str]) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Each key's value and source, and notes for the user."""
    project = config.ProjectSettings.read(root)
    settings, notes = config.load(journal, root, project, environ)
    own, mask = config.user_settings(journal.home), Secrets(environ, [root]).mask
    users = set(map(spelt, SettingsFile.of(journal.home).document()))
    trusted = project.permission in Grants(journal, root).held_by(None)
    rows = {}
    for key in Settings.__struct_fields__:
        value = getattr(settings, key)
        if environ.get(config.VARIABLES.get(key, "")):
            source = f"environment ({config.VARIABLES[key]})"
        elif key in ("hooks", "mcp_servers"):  # a project adds to these
            theirs = trusted and (project.hooks if key == "hooks" else project.servers)
            source = " and ".join(["project"] * bool(theirs) + ["user"] * (key in users)) or "default"
        elif key == "protect" and own.protect and value != own.protect:
            source = "project and user"
        elif key in project.values and (trusted or key in project.harmless or value != getattr(own, key)):
            source = "project"
        else:
            source = "user" if key in users and value is not None else "default"
        rows[key] = {"value": _hidden(key, msgspec.to_builtins(value), mask), "source": source}
    return rows, notes


def path_of(key: str) -> list[str]:
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART}))*", key):
        raise UsageError(f"{key!r} is not a key. Write it like max_steps or mcp_servers.NAME.url.")
    return [part.strip('"') for part in re.findall(_PART, key)]


def known(keys: Sequence[str]) -> list[str]:
    """In our own spelling."""
    keys = [key if depth % 2 else spelt(key) for depth, key in enumerate(keys)]
    if keys[1:] and keys[0] != "mcp_servers" and keys[0] in Settings.__struct_fields__:
        raise UsageError(f"`{keys[0]}` has no keys below it. Set it whole.")
    for key, names in zip(keys[::2], (Settings.__struct_fields__, Server.__struct_fields__), strict=False):
        if key not in names:
            raise UsageError(f"There is no setting `{key}`{nearest(key, names)}. `stride config` lists them.")
    return keys


def readings(keys: Sequence[str], words: Sequence[str]) -> list[Any]:
    """What the words could mean, the likeliest first: `8080` is a number where one fits, and else text."""
    texts, typed = list(words), list(map(_typed, words))
    if {"args", "env", "headers"} & set(keys[2:3]):  # where `1.10` must not become `1.1`
        typed = [it if isinstance(it, list | dict) else word for it, word in zip(typed, words, strict=True)]
    fields = msgspec.structs.fields(Server if keys[1:] else Settings)
    is_list = len(keys) % 2 and any(it.name == keys[-1] and it.default == () for it in fields)
    if len(words) == 1 and (isinstance(typed[0], list) or not is_list):
        return [typed[0], texts[0]]
    return [typed, texts]


def written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {written(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return "(not set)" if value is None else json.dumps(value, ensure_ascii=False)


def _typed(word: str) -> Any:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    with suppress(ValueError, RecursionError):
        # With a mark after it, so that `3 # of 4` is not taken for 3 and a comment.
        [value, _] = tomllib.loads(f"it = [{word}, 0]")["it"]
        if isinstance(value, int | float | list | dict):
            return value
    return word


def _hidden(key: str, value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict) and key in ("env", "headers"):
        return {name: it if re.fullmatch(r"(\w+ )?\$\{\w+\}", it) else HIDDEN for name, it in value.items()}
    if isinstance(value, dict):
        return {name: _hidden("" if key == "mcp_servers" else name, it, mask) for name, it in value.items()}
    if isinstance(value, list | tuple):
        flagged = [False, *(isinstance(it, str) and re.fullmatch(f"-.*{_SECRET_FLAG}|-H|--header", it) for it in value)]
        return [HIDDEN if key == "args" and flagged[n] else _hidden(key, it, mask) for n, it in enumerate(value)]
    if not isinstance(value, str) or key == "client_secret":
        return HIDDEN if isinstance(value, str) else value
    # In an address: the login, each value of the query, and a step of the path that is long or a webhook's.
    step = r"[^/?\s]+" if key == "webhook" else r"[^/?\s]{20,}"
    login_or_query = r"(?<=://)[^/\s]+(?=@)|(?<==)[^&\s]+"
    value = re.sub(
        r"\b\w+://[^\s'\"]+",
        lambda url: re.sub(rf"{login_or_query}|(?<=[^/:]/){step}", HIDDEN, url[0]),
        mask(value),
    )
    value = re.sub(rf"({_SECRET_FLAG}=)[^&\s]+", rf"\1{HIDDEN}", value)
    return HIDDEN if secret_in(value.replace(HIDDEN, "$")) else value
