"""Hooks and servers run outside the sandbox, and the agent can edit the workspace. So a file there that one of them
runs needs the user's trust in its exact content. What that file runs or imports in turn is not followed."""

import hashlib
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from longstride.journal.records import Permission
from longstride.policy.permissions import Need
from longstride.settings import Hook, Server
from longstride.text import valid
from longstride.workspace.files import open_file
from longstride.workspace.place import Place

ROOT_VARIABLES = ("STRIDE_PROJECT_DIR", "CLAUDE_PROJECT_DIR")
_INTERPRETER = r"(ba|z|da|fi)?sh|source|\.|python[\d.]*|node|deno|bunx?|tsx|npx|ruby|perl|php|uvx?|go|java"
_SCRIPT = r".*\.(\w*sh|py|[cm]?[jt]s|rb|pl|php|go|jar)"
_RECIPES = {"make": "Makefile", "just": "justfile", **dict.fromkeys(("npm", "pnpm", "yarn"), "package.json")}
_GONE = "gone"
_MOST_SHOWN = 20_000


class Unset(ValueError):
    """A server's settings name a variable that has no value."""


def unvouched(command: str, place: Place, grants: Collection[Permission]) -> list[Permission]:
    """A file that is missing counts if it was once trusted, since removing a hook's script switches the hook off."""
    trusted = {name_in(grant) for grant in grants if grant.kind == Need.SCRIPT}
    needs = []
    for path in _run_by(command, place.root):
        tops = [top for top in (place.root, place.project) if path.is_relative_to(top)]
        if tops and (name := valid(str(path.relative_to(tops[0])))):
            content = _content(path)
            needs += [Permission(Need.SCRIPT, f"{name} {content}")] * (content != _GONE or name in trusted)
    return [need for need in dict.fromkeys(needs) if need not in grants]


def is_pinned(hook: Hook) -> bool:
    """A script that the sandbox holds, and that can block nothing, may be whatever it likes."""
    return not (hook.sandboxed and hook.on == "after_tool")


def name_in(permission: Permission) -> str:
    return permission.subject.rpartition(" ")[0]


def shown(permission: Permission, place: Place) -> str:
    """For a gate."""
    name = name_in(permission)
    try:
        with open_file((place.root / name).resolve()) as file:
            content = file.read(_MOST_SHOWN + 1)
    except OSError:
        return f"{name} is gone."
    text = "(it is not text)" if b"\0" in content else content[:_MOST_SHOWN].decode(errors="replace")
    return f"{name}:\n{text}" + "\n[cut] Open the file for the rest." * (len(content) > _MOST_SHOWN)


def expanded(text: str, root: Path, environ: Mapping[str, str]) -> str:
    """`${NAME}` and `${NAME:-default}` in a server's settings. Raises `Unset`."""
    values = {**environ, **dict.fromkeys(ROOT_VARIABLES, str(root))}

    def value(found: re.Match[str]) -> str:
        if found[2] is None and found[1] not in values:
            raise Unset(f"needs the variable {found[1]}, which is not set")
        return values[found[1]] if found[2] is None else values.get(found[1]) or found[2]

    return re.sub(r"\$\{([A-Za-z_]\w*)(?::-([^}]{0,4096}+))?\}", value, text)


def command_of(server: Server, root: Path, environ: Mapping[str, str]) -> str:
    """Each word stays one word. Raises `Unset`."""
    words = [expanded(word, root, environ) for word in (server.command or "", *server.args)]
    folder = root / os.path.expanduser(expanded(server.cwd or "", root, environ))
    return f"cd {shlex.quote(str(folder))} && exec {shlex.join([os.path.expanduser(words[0]), *words[1:]])}"


def _run_by(command: str, root: Path) -> Iterator[Path]:
    from longstride.policy.shell.syntax import parse

    names = "|".join(ROOT_VARIABLES)
    top = str(root) if shlex.quote(str(root)) == str(root) else "."  # it may stand inside quotes, or not
    command = re.sub(rf"\$(?:{names}|PWD)\b|\$\{{(?:{names}|PWD)\}}|\$\(git rev-parse --show-toplevel\)", top, command)
    for simple in parse(command, str(root)).commands:
        folder = Path(simple.cwd or root)
        program = simple.words[0]
        words = [word for word in program.values[:1] or [program.text] if "/" in word]
        words += [_RECIPES[simple.program]] if simple.program in _RECIPES else []
        for word in simple.args if re.fullmatch(_INTERPRETER, simple.program) else ():
            if word in ("-c", "-m", "--eval"):
                break
            if re.fullmatch(_SCRIPT, word) or ("." not in Path(word).name and os.path.isfile(folder / word)):
                words.append(word)
                break
        for word in words:
            yield from map(Path, (os.path.normpath(folder / word), os.path.realpath(folder / word)))


def _content(path: Path) -> str:
    try:
        with open_file(path.resolve()) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() + "x" * os.access(path, os.X_OK)
    except (OSError, RuntimeError):
        return _GONE
