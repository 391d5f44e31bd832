"""What a check will start, as far as reading can tell: through scripts, make and just recipes, and package scripts."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from longstride.policy.shell.syntax import parse
from longstride.policy.shell.wrappers import SHELLS
from longstride.proof.runners.recipes import Recipes

Read = Callable[[str], bytes | None]

_ROOT = "/longstride-tree"  # the tree may exist only as a snapshot, so the shell's reader is told of no real folder
_DEEPEST = 8
_MOST_TEXTS = 300
# From the first of these on, whether a command runs depends on something that reading cannot settle.
_BRANCH = re.compile(
    r"\|\||\w[ \t]*\(\)|(?:^|[;&|({])[ \t]*"
    r"(?:if|case|for|while|until|function|alias|exit|return|trap|xargs|find|\[\[?|test)(?=\s|;|$)",
    re.M,
)
_OWN_FOLDER = re.compile(r"""\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)|\$\{0%/\*\}""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
_SHELLS = {*SHELLS, "source", "."}
_INTERPRETERS = {"node", "tsx", "ts-node", "deno", "bun", "ruby", "perl", "php", "lua", "Rscript", "bats"}
_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_SCRIPT_RUNNERS = {"npm-run-all", "run-s", "run-p", "concurrently", "turbo", "lerna", "nx"}
_LAUNCHERS = (
    *((tool, "run") for tool in ("uv", "poetry", "pipenv", "pdm", "hatch", "rye", "pixi", "pipx")),
    *((tool, "exec") for tool in ("npm", "pnpm", "yarn", "bundle")),
    *((tool,) for tool in ("npx", "bunx", "uvx", "cross-env", "c8", "nyc", "xvfb-run")),
)
_FOLDER_OPTIONS = {"-C", "--directory", "--prefix", "--dir", "--cwd"}
_TAKES_VALUE = {
    *("--with", "--python", "--extra", "--group", "--project", "--package", "--from", "--env-file", "--filter", "-F"),
    *("-p", "-W", "-X", "-r", "--require", "--import", "--loader", "--source", "--rcfile", "--reporter", "--workspace"),
    *_FOLDER_OPTIONS,
}
_MANY_PACKAGES = re.compile(r"-[rwF]|--(?:recursive|filter|workspaces?|ws)(?:=.*)?|workspaces?")
_RECIPE_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile", "JUSTFILE"),
}


@dataclass(frozen=True)
class Call:
    """One program that a check may start. `uv run python -m pytest -q` is just `pytest -q` here."""

    words: tuple[str, ...]
    cwd: str
    certain: bool  # it starts, unless something before it fails
    script: str | None = None  # the file that it runs, as written
    launchers: int = 0  # how many were taken off its front

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # the commands, and every recipe and shell script on the way
    recipes: set[str] = field(default_factory=set)  # make and just files, and absent files that would displace one
    scripts: set[str] = field(default_factory=set)  # existing files that are run
    shell_scripts: set[str] = field(default_factory=set)
    package_scripts: set[str] = field(default_factory=set)  # names, in any package.json


def trace(commands: Sequence[str], *, cwd: str, read: Read) -> Trace:
    tracer = _Tracer(read)
    for command in commands:
        tracer.shell(command, cwd, certain=True, depth=0)
    return tracer.trace


def resolve(cwd: str, path: str) -> str | None:
    """From the root, which is "" itself; None if it leads outside."""
    joined = posixpath.normpath(posixpath.join(cwd, path))
    return None if joined.startswith(("/", "../", "~")) or joined == ".." else "" if joined == "." else joined


def ancestors(folder: str) -> Iterator[str]:
    """The folder itself, and so on up to the root."""
    while folder:
        yield folder
        folder = posixpath.dirname(folder)
    yield ""


def package_scripts(manifest: bytes | None) -> dict[str, str]:
    try:
        scripts = json.loads(manifest or b"{}").get("scripts", {})
        return {
            name: text for name, text in scripts.items() if isinstance(text, str) and "no test specified" not in text
        }
    except (ValueError, AttributeError, RecursionError):
        return {}


def _commands(text: str, cwd: str) -> list[Call]:
    """After a `cd` that cannot be followed, the folder where the text began is the best guess."""
    calls = []
    for command in parse(text, posixpath.join(_ROOT, cwd).rstrip("/")).commands:
        inside = command.cwd is not None and f"{command.cwd}/".startswith(f"{_ROOT}/")
        here = (command.cwd or "")[len(_ROOT) + 1 :] if inside else cwd
        up = posixpath.relpath("/", f"/{here}")
        words = (str(word.values[0]) if len(word.values) == 1 else word.text for word in command.words)
        calls.append(Call(tuple(word.replace(_ROOT, up) for word in words), here, certain=inside))
    return calls


def _options(words: Sequence[str], cwd: str) -> tuple[tuple[str, ...], str]:
    """What follows a launcher's own options, and the folder that those lead to."""
    rest = list(words)
    while rest and rest[0] not in ("-m", "-c", "-e") and (rest[0].startswith("-") or _ASSIGNMENT.match(rest[0])):
        name, equals, value = rest.pop(0).partition("=")
        if name in _TAKES_VALUE and not equals and rest:
            value = rest.pop(0)
        if name in _FOLDER_OPTIONS and (folder := resolve(cwd, value)) is not None:
            cwd = folder
    return tuple(rest), cwd


class _Tracer:
    def __init__(self, read: Read) -> None:
        self.read = read
        self.trace = Trace()

    def text(self, path: str | None) -> str | None:
        content = self.read(path) if path else None
        return (
            None if content is None else content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
        )

    def shell(self, text: str, cwd: str, *, certain: bool, depth: int) -> None:
        if depth > _DEEPEST or len(self.trace.texts) > _MOST_TEXTS:
            return
        self.trace.texts.append(text)
        sure = calls = _commands(text, cwd)
        if branch := _BRANCH.search(re.sub(r"(?m)^[ \t]*#.*", lambda comment: " " * len(comment[0]), text)):
            sure = _commands(text[: branch.start()], cwd)
        for index, call in enumerate(calls):
            self.call(replace(call, certain=certain and call.certain and sure[index : index + 1] == [call]), depth)

    def call(self, call: Call, depth: int) -> None:
        if call.launchers > _DEEPEST:
            return None
        program, words = call.program, call.words
        if _ASSIGNMENT.match(words[0]):
            return self.inner(call, words, depth)
        for launcher in _LAUNCHERS:
            if (program, *words[1 : len(launcher)]) == launcher:
                many = program in _MANAGERS and any(map(_MANY_PACKAGES.fullmatch, words))
                return self.inner(replace(call, certain=call.certain and not many), words[len(launcher) :], depth)
        script = words[0] if "/" in words[0] else None
        if _PYTHON.fullmatch(program) or (program, *words[1:2]) == ("coverage", "run"):
            rest, _ = _options(words[2 if program == "coverage" else 1 :], call.cwd)
            if rest[:1] == ("-m",) and rest[1:]:
                self.trace.calls.append(call)
                module = rest[1].replace(".", "/")
                self.script(f"{module}.py", call, depth)
                return self.call(replace(call, words=rest[1:], launchers=call.launchers + 1), depth)
            script = rest[0] if rest and not rest[0].startswith("-") else None
        elif program in _SHELLS | _INTERPRETERS:
            script = next((word for word in words[1:] if self.text(resolve(call.cwd, word)) is not None), None)
            if program in _SHELLS and "-n" in words:
                script = None
        self.trace.calls.append(replace(call, script=script))
        if script:
            self.script(script, call, depth)
        if program in ("make", "gmake", "just"):
            self.recipes(call, depth)
        elif program in _MANAGERS:
            self.manager(call, depth)
        elif program in _SCRIPT_RUNNERS:
            for word in words[1:]:
                self.package_script(word.removeprefix("npm:"), (), replace(call, certain=False), depth)
        return None

    def inner(self, call: Call, words: Sequence[str], depth: int) -> None:
        rest, cwd = _options(words, call.cwd)
        if rest[:1] == ("-m",) or (rest and rest[0].endswith(".py")):
            rest = ("python", *rest)
        if rest:
            self.call(Call(rest, cwd, call.certain, launchers=call.launchers + 1), depth)

    def script(self, written: str, call: Call, depth: int) -> None:
        # A path that starts with a variable most often starts at the root, or where we are.
        tail = re.sub(r"^\$[({]?\w+[)}]?/", "", written)
        paths = [resolve(call.cwd, tail), *([resolve("", tail)] if tail != written else [])]
        if written.startswith("/"):  # it may lead into the tree, whose place we are not told
            tail, parts = "", written.split("/")
            paths = ["/".join(parts[start:]) for start in range(2, len(parts))]
        for path in dict.fromkeys(paths):
            if path is None or (text := self.text(path)) is None or "\0" in text:
                continue
            self.trace.scripts.add(path)
            if call.program in _SHELLS or path.endswith(".sh") or re.match(r"#!.*\b(?:ba|da|z|k)?sh\b", text):
                self.trace.shell_scripts.add(path)
                own = posixpath.relpath(posixpath.dirname(f"/{path}"), f"/{call.cwd}")
                # Arguments can turn a runner to anything, such as printing its help.
                certain = call.certain and tail == written and call.words[-1] == written
                self.shell(own.join(_OWN_FOLDER.split(text)), call.cwd, certain=certain, depth=depth + 1)

    def recipes(self, call: Call, depth: int) -> None:
        tool = "just" if call.program == "just" else "make"
        cwd, names, certain = call.cwd, _RECIPE_FILES[tool], call.certain
        targets: list[str] = []
        given: dict[str, str] = {}
        words = iter(call.words[1:])
        for word in words:
            if found := re.fullmatch(r"(-C|--directory)=?(.*)|(-f|--file|--makefile|--justfile)=?(.*)", word):
                value = found[2] or found[4] or next(words, "")
                if found[3]:
                    names = (value,)
                elif (folder := resolve(cwd, value)) is None:
                    return
                else:
                    cwd = folder
            elif word.startswith("-"):
                certain &= bool(re.fullmatch(r"-[sjkB]+\d*|--(?:silent|quiet|jobs.*|no-print-directory)", word))
            elif "=" in word:
                name, _, given[name] = word.partition("=")
            elif not word.isdigit():
                targets.append(word)
        folders = ancestors(cwd) if tool == "just" else [cwd]
        candidates = [path for folder in folders for name in names if (path := resolve(folder, name))]
        if (path := next((path for path in candidates if self.text(path) is not None), None)) is None:
            return
        if tool == "just":
            cwd = posixpath.dirname(path)
        self.trace.recipes.update(candidates[: candidates.index(path) + 1])
        if len(self.trace.texts) > _MOST_TEXTS:
            return

        def load(name: str) -> str | None:
            self.trace.recipes.update(filter(None, [included := resolve(cwd, name)]))
            return self.text(included)

        recipes = Recipes(tool, self.text(path) or "", given, load)
        self.trace.texts.append(recipes.settings)
        for line, sure in recipes.lines(targets, exists=lambda name: self.text(resolve(cwd, name)) is not None):
            self.shell(line, cwd, certain=certain and sure, depth=depth + 1)

    def manager(self, call: Call, depth: int) -> None:
        many = any(map(_MANY_PACKAGES.fullmatch, call.words))
        rest, cwd = _options([word for word in call.words[1:] if word != "-r"], call.cwd)
        explicit = rest[:1] in (("run",), ("run-script",))
        if explicit:
            rest, cwd = _options(rest[1:], cwd)
        if not rest or (call.program == "bun" and rest[0] == "test" and not explicit):
            return
        if call.program == "npm":  # it takes its own options after the script's name too
            cwd = _options(rest[1 : rest.index("--") if "--" in rest else None], cwd)[1]
        call = replace(call, cwd=cwd, certain=call.certain and not many and "--if-present" not in call.words)
        name = "test" if rest[0] in ("t", "tst") and not explicit else rest[0]
        if many:
            self.trace.package_scripts.update(f"{when}{word}" for word in rest for when in ("pre", "", "post"))
        if call.program == "npm" and not explicit and name not in ("test", "start"):
            return
        if not self.package_script(name, rest[1:], call, depth) and call.program != "npm" and not explicit:
            self.inner(call, rest[1:] if name == "exec" else rest, depth)  # yarn and pnpm run installed programs too

    def package_script(self, pattern: str, arguments: Sequence[str], call: Call, depth: int) -> bool:
        candidates = [posixpath.join(folder, "package.json") for folder in ancestors(call.cwd)]
        if (path := next((path for path in candidates if self.read(path) is not None), None)) is None:
            return False
        scripts, folder = package_scripts(self.read(path)), posixpath.dirname(path)
        names = [name for name in scripts if fnmatchcase(name, pattern)]
        for name in names:
            self.trace.recipes.update(candidates[: candidates.index(path)])
            for step in (f"pre{name}", name, f"post{name}"):
                self.trace.package_scripts.add(step)
                if step == name:
                    text = " ".join([scripts[name], *(shlex.quote(word) for word in arguments if word != "--")])
                    self.shell(text, folder, certain=call.certain, depth=depth + 1)
                elif step in scripts:  # not every package manager runs these
                    self.shell(scripts[step], folder, certain=False, depth=depth + 1)
        return bool(names)
