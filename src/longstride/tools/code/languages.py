"""Which language a file is in, and which servers for it are installed."""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from longstride.settings import Backend, Mode
from longstride.tools.registry import Context
from longstride.workspace.workspace import Workspace


class Language(NamedTuple):
    name: str
    suffixes: Mapping[str, str]
    """Each with the protocol's name for such a file."""
    commands: tuple[str, ...]
    """The best first."""
    options: Any = None


class Choice(NamedTuple):
    language: str
    command: str


def _all(kind: str, suffixes: str) -> dict[str, str]:
    return dict.fromkeys(suffixes.split(), kind)


_TABLE = (
    Language(
        "python",
        _all("python", ".py .pyi"),
        ("basedpyright-langserver --stdio", "pyright-langserver --stdio", "ty server", "pyrefly lsp", "pylsp"),
    ),
    Language(
        "typescript",
        _all("typescript", ".ts .mts .cts")
        | _all("javascript", ".js .mjs .cjs")
        | {".tsx": "typescriptreact", ".jsx": "javascriptreact"},
        ("typescript-language-server --stdio",),
        # While a project loads, the syntax server would answer for it, from one file alone.
        {
            "disableAutomaticTypingAcquisition": True,
            "tsserver": {"useSyntaxServer": "never", "useClientFileWatcher": True},
        },
    ),
    Language("go", _all("go", ".go"), ("gopls",)),
    # `cargo check` reads the disk, so it cannot say what was wrong before an edit.
    Language("rust", _all("rust", ".rs"), ("rust-analyzer",), {"checkOnSave": False}),
    Language("c", _all("c", ".c .h") | _all("cpp", ".cc .cpp .cxx .hh .hpp .hxx"), ("clangd --log=error",)),
    Language("java", _all("java", ".java"), ("jdtls",)),
    Language("kotlin", _all("kotlin", ".kt .kts"), ("kotlin-lsp --stdio", "kotlin-language-server")),
    Language("csharp", _all("csharp", ".cs"), ("csharp-ls",)),
    Language("swift", _all("swift", ".swift"), ("sourcekit-lsp",)),
    Language("ruby", _all("ruby", ".rb"), ("solargraph stdio",)),
    Language("php", _all("php", ".php"), ("intelephense --stdio", "phpactor language-server")),
    Language("lua", _all("lua", ".lua"), ("lua-language-server",)),
    Language("zig", _all("zig", ".zig"), ("zls",)),
    Language("dart", _all("dart", ".dart"), ("dart language-server",)),
)
LANGUAGES = {language.name: language for language in _TABLE}
_BY_SUFFIX = {suffix: language for language in _TABLE for suffix in language.suffixes}
_ENVIRONMENTS = (".venv", "venv")
EVERY = "*"


def named(name: str) -> Language:
    """A suffix in the settings stands for a language of its own."""
    return LANGUAGES.get(name) or Language(name, {name: name[1:]}, ())


def of(context: Context, path: Path) -> Language | None:
    if path.suffix and path.suffix in context.settings.language_servers:
        return named(path.suffix)
    return _BY_SUFFIX.get(path.suffix)


def served(context: Context, path: Path) -> Language | None:
    """The language of a file of the workspace, if a server for it is there and may run."""
    language = of(context, path) if path.is_relative_to(context.workspace.place.root) else None
    return language if language and next(choices(context, language), None) and not unavailable(context) else None


def choices(context: Context, language: Language) -> Iterator[Choice]:
    given, workspace = context.settings.language_servers, context.workspace
    if (command := given.get(language.name, "" if given.get(EVERY) == "" else None)) is not None:
        if command.strip():
            yield Choice(language.name, command)
        return
    for folders in (own_programs(workspace), workspace.environ.get("PATH", "")):
        for program, _, arguments in (usual.partition(" ") for usual in language.commands):
            if (found := shutil.which(program, path=folders)) and not _is_a_stub(Path(found), workspace.environ):
                yield Choice(language.name, f"{shlex.quote(found)} {arguments}".strip())


def any_installed(context: Context) -> bool:
    names = {*LANGUAGES, *context.settings.language_servers} - {EVERY}
    return not unavailable(context) and any(next(choices(context, named(name)), None) for name in names)


def unavailable(context: Context) -> str | None:
    """Why no server may run. It runs the project's code unasked, which only a sandbox makes harmless."""
    workspace = context.workspace
    if workspace.backend is Backend.NONE and (workspace.unguarded or context.mode is not Mode.AUTO):
        return "With no sandbox, language servers run only with `--sandbox none` in auto mode."
    return None


def misnamed(given: Mapping[str, str]) -> list[str]:
    return [name for name in given if name not in LANGUAGES and name != EVERY and not name.startswith(".")]


def own_programs(workspace: Workspace) -> str:
    """As a PATH."""
    folders = [*(f"{name}/bin" for name in _ENVIRONMENTS), "node_modules/.bin"]
    return os.pathsep.join(str(top / folder) for top in _tops(workspace) for folder in folders)


def python(workspace: Workspace) -> str:
    """The project's interpreter."""
    folders = f"{own_programs(workspace)}{os.pathsep}{workspace.environ.get('PATH', '')}"
    return shutil.which("python3", path=folders) or shutil.which("python", path=folders) or "python3"


def installed(workspace: Workspace) -> list[int]:
    """Changes when a package is added to the project's environments, or removed."""
    folders = [top / "node_modules" for top in _tops(workspace)]
    folders += Path(python(workspace)).parent.parent.glob("lib/python*/site-packages")
    return [folder.stat().st_mtime_ns for folder in folders if folder.is_dir()]


def _tops(workspace: Workspace) -> list[Path]:
    return list(dict.fromkeys([workspace.place.cwd, workspace.place.root]))


def _is_a_stub(program: Path, environ: Mapping[str, str]) -> bool:
    """Rustup puts a `rust-analyzer` on the PATH whether or not that component is installed."""
    rustup = program.with_name("rustup")
    if not (rustup.exists() and program.samefile(rustup)):
        return False
    home = Path(environ.get("RUSTUP_HOME") or Path(environ.get("HOME", "/"), ".rustup"))
    return not any(home.glob(f"toolchains/*/bin/{program.name}"))
