"""The files that a check and its settings name, and that therefore take part in judging the work."""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

from longstride.proof.protection import layouts
from longstride.proof.protection.files import Files, text
from longstride.proof.runners.calls import Call, Trace, ancestors, resolve

_TEST_RUNNERS = {"pytest", "py.test", "unittest", "mocha", "ava", "bats", "rspec"}
_SETTINGS_OPTIONS = {"-c", "--config", "--config-file", "--rcfile", "--require", "-r", "--import", "--setupFiles"}
_CHECKING_NAME = re.compile(
    r"(?:^|[/_.-])(?:(?:run|self|unit)?tests?|checks?|ci|verify|validate|lint|smoke|spec|e2e|grade|prove|accept\w*"
    r"|bench\w*|eval|scripts|tools|gradlew|mvnw|manage)(?:$|[/_.-])",
    re.I,
)
_STARTS_RUNNER = re.compile(r"\b(?:pytest|unittest|jest|vitest|node:test)\b")
_JUDGES = re.compile(r"\bassert|\bexit\b|\bSystemExit\b|\bthrow\b|\bexitCode\b|check=True|check_call")
_SETUP_KEY = re.compile(
    r"""\b(?:setupFiles\w*|global(?:Setup|Teardown)|testEnvironment|environment|(?:testR|r)unner|testSequencer|preset
    |reporters|resolver|transform|snapshot(?:Serializers|Resolver)|testResultsProcessor|plugins|require)["']?\s*:\s*
    (\[[^\]]*|\{[^}]*|[^\n]*)|(?:\bfrom|\bimport|\brequire\()\s*(["']\.[^"']*["'])""",
    re.X,
)
_PYTEST_PLUGINS = re.compile(r"""\bpytest_plugins\s*=\s*(\[[^\]]*|\([^)]*|.*)|(?<![\w-])-p["',\s]*([\w.]+)""")
_PYTEST_SETTINGS = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", "pyproject.toml")
_ENDINGS = ("", ".js", ".ts", ".cjs", ".mjs", ".mts", ".jsx", ".tsx", ".json", "/index.js", "/index.ts")


def recipes(trace: Trace, base: Files) -> set[str]:
    scripts = {path for path in trace.scripts if not layouts.is_installed(path) and _is_recipe(path, trace, base)}
    return trace.recipes | scripts


def _is_recipe(path: str, trace: Trace, base: Files) -> bool:
    """A check may run a script that judges the work, or the very program that is to be repaired."""
    if _CHECKING_NAME.search(path):
        return True
    source = text(base, path)
    if _STARTS_RUNNER.search(source):
        return True
    if path in trace.shell_scripts:
        name = re.escape(posixpath.basename(path))
        output_is_judged = re.compile(rf"\$\([^()]*{name}|{name}[^|;&\n]*\|\s*(?:grep|diff|cmp)\b")
        return not any(map(output_is_judged.search, trace.texts))
    return bool(_JUDGES.search(source)) and _uses_project(path, source, base)


def _uses_project(path: str, source: str, base: Files) -> bool:
    if re.search(r"""\bsubprocess\b|child_process|(?:from|require\w{0,20}|import)\s*+\(?\s*+["']\.""", source):
        return True
    modules = re.findall(r"^[ \t]*(?:from|import)\s+(\w+)", source, re.M)
    return any(any(_module_files(module, posixpath.dirname(path), base)) for module in modules)


def tests(trace: Trace) -> set[str]:
    """Files that a check hands to a test runner, whatever they are called."""
    return {
        path
        for call in trace.calls
        if (call.program in _TEST_RUNNERS or "--test" in call.words) and not any("doctest" in w for w in call.words)
        for word in call.words[1:]
        if not word.startswith("-") and (path := resolve(call.cwd, word.partition("::")[0]))
    }


def expected_outputs(trace: Trace) -> set[str]:
    """What `diff` and `cmp` hold the work against."""
    words = ((call.cwd, word) for call in trace.calls if call.program in ("diff", "cmp") for word in call.words[1:])
    return {path for cwd, word in words if re.search("expect|golden|want", word) and (path := resolve(cwd, word))}


def test_patterns(base: Files) -> list[str]:
    """pytest's `python_files`, unless it takes in all the source too."""
    settings = (text(base, path) for path in base.paths if posixpath.basename(path) in _PYTEST_SETTINGS[1:])
    values = (
        value
        for source in settings
        for value in re.findall(r"^python_files\s*=(\s*\[[^\]]*|.*(?:\n[ \t].*)*)", source, re.M)
    )
    words = (word for value in values for word in re.findall(r"[\w*/.-]+", value))
    return [word for word in words if word.endswith(".py") and word != "*.py"]


def settings(trace: Trace, base: Files) -> set[str]:
    """Settings that are given by option, and the set-up files and plug-ins that any settings name."""
    found = {path for call in trace.calls for path in _given(call, base)}
    for call in trace.calls:
        if call.program == "pytest":
            found.update(_plugins(" ".join(call.words), call.cwd, base))
    for path in [*found, *filter(_may_name_others, base.paths)]:
        folder, source = posixpath.dirname(path), text(base, path)
        if path.endswith((".py", ".ini", ".toml", ".cfg")):
            found.update(_plugins(source, folder, base))
            continue
        for value in _SETUP_KEY.findall(source):
            for name in re.findall(r"""["'`](?:<rootDir>/)?([\w@-]*[./][\w./@-]+)["'`]""", " ".join(value)):
                candidates = (resolve(folder, name + ending) for ending in _ENDINGS)
                found.update(path for path in candidates if path and path in base.paths)
    return {path for path in found if posixpath.basename(path) not in ("package.json", "pyproject.toml", "setup.cfg")}


def _may_name_others(path: str) -> bool:
    name = posixpath.basename(path)
    configures = name.startswith(("jest.", "vite", "babel.", ".babelrc", ".mocharc")) and "setup" not in name
    wanted = name in (*_PYTEST_SETTINGS, "package.json") or (configures and layouts.is_settings(path))
    return wanted and not layouts.is_installed(path)


def _given(call: Call, base: Files) -> Iterator[str]:
    if call.program not in {*_TEST_RUNNERS, *layouts.TOOLS, "jest", "vitest", "node", "tox", "coverage"}:
        return
    words = [part for word in call.words for part in (word.split("=", 1) if word.startswith("-") else [word])]
    for option, value in pairwise(words):
        checks_syntax = (call.program, option) == ("node", "-c")
        if option in _SETTINGS_OPTIONS and not checks_syntax and (path := resolve(call.cwd, value)) in base.paths:
            yield str(path)


def _plugins(source: str, folder: str, base: Files) -> Iterator[str]:
    for listed, option in _PYTEST_PLUGINS.findall(source):
        for module in re.findall(r"""["']([\w.]+)["']""", listed) or filter(None, [option]):
            yield from _module_files(module, folder, base)


def _module_files(module: str, folder: str, base: Files) -> Iterator[str]:
    for outer in ancestors(folder):
        for layout in ("{}.py", "{}/__init__.py", "src/{}.py", "src/{}/__init__.py"):
            if (path := posixpath.join(outer, layout.format(module.replace(".", "/")))) in base.paths:
                yield path
