"""Whatever text our parsers are given, they answer or raise their own error, and a long text costs no more per byte."""

import gzip
import io
import random
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from tools import samples

from longstride.conventions import documents, prompts, rules
from longstride.conventions.documents import Unusable
from longstride.errors import UsageError
from longstride.journal.records import Permission
from longstride.memory import lessons, words
from longstride.policy import config, hosts, permissions, shapes
from longstride.policy.secrets import Secrets
from longstride.policy.shell import read_command
from longstride.proof.discovery import find_checks
from longstride.proof.protection import Protection
from longstride.proof.runners import Recorder, calls
from longstride.settings import Settings, updated
from longstride.tools import markup, references
from longstride.tools.changes import Target
from longstride.tools.edit import Edit
from longstride.tools.registry import ToolError
from longstride.workspace.formats import Window, opener
from longstride.workspace.formats.messages import Failure, Request

PARSERS = {}


def parser(pieces):
    """`pieces` are what its input is made of, with `¦` between them."""

    def add(function):
        PARSERS[function.__name__] = function, [*pieces.split("¦"), *" \n\t\"'\\\0é1a"]
        return function

    return add


def tree(files):
    return SimpleNamespace(paths=files, read=lambda path: files[path].encode() if path in files else None)


@parser("$(¦)¦${¦}¦`¦;¦&&¦|¦<<E\n¦\nE\n¦>¦*¦[¦]¦{a,¦/¦../¦-c¦c¦bash ¦git branch ¦--all ¦rm -r ¦cd ¦env ¦-C ¦xargs ")
def shell(text, folder):
    read_command(text, cwd=folder, roots=[folder])


@parser("git ¦push ¦npm run ¦uv run ¦--¦=¦:¦.¦*.¦[¦]¦/¦://¦@¦::1¦10.0.0.0¦/8¦:80")
def grants(text, folder):
    for kind in (permissions.Need.COMMAND, permissions.Need.HOST):
        with suppress(ValueError):
            need = Permission(kind, hosts.tidy(text) if kind is permissions.Need.HOST else text)
            assert permissions.covered(need, [permissions.remembered(need)])


@parser("TOKEN=¦password¦=¦:¦://¦@¦?¦&¦sk-¦eyJ¦-¦.¦Bearer ¦A¦aB3¦[secret:¦]¦export ¦#")
def secrets(text, folder):
    known = Secrets({"A_TOKEN": text}, [])
    known.learn_member(Path(".env"), text.encode())
    known.masks_in(known.mask(text))
    shapes.secret_in(text)


@parser("checks¦add_dirs¦hooks¦mcp_servers¦sandbox¦max_time¦allow_hosts¦lend¦ = ¦=[¦[¦]¦{¦}¦,¦'~x/'¦'a'¦true¦command¦:")
def settings(text, folder):
    with suppress(UsageError):
        values = config.ProjectSettings.parse(text.encode(), folder).values
        config.with_options(updated(Settings(), values, "it"), {}, {})


@parser("---\n¦name: ¦: ¦- ¦? ¦[¦]¦{¦}¦&a ¦*a¦!!¦|¦>¦#¦```¦@¦a.md¦$1¦$¦!`¦=")
def markdown(text, folder):
    with suppress(Unusable):
        documents.parse(f"---\n{text}\n---\n").field("name")
    (folder / "AGENTS.md").write_text(text)
    with suppress(Unusable):
        rules.with_includes(folder / "AGENTS.md", folder)
    prompts.PromptFile("", "", "", folder, text).expanded("a b")
    prompts.PromptFile("", "", "", folder, "$1").expanded(text)


@parser("Known¦Try next¦:¦*¦#¦-¦. ¦中¦c++¦session:¦@¦tests")
def notes_and_references(text, folder):
    lessons.lesson(text, [], text)
    words.ranked(text[:2000], [text])
    words.alike(text[:2000], text)
    references.parsed(text)


@parser('b¦\r\n¦\r¦{"cells":[¦{"source":¦["a\\n"]¦"a"¦}¦]¦,¦[')
def edit(text, folder):
    for name in ("a.txt", "a.ipynb"):
        for old in ("a", text[: len(text) // 2] + "b"):
            with suppress(ToolError):
                Edit(name, old, "c\n", all=True).change(None, Target(folder / name, name, text))


@parser("<a href=¦<¦>¦</¦<main>¦<table>¦<tr>¦<td colspan=¦<ol start=¦<li>¦<h¦<pre>¦<img alt=¦<![¦<!--¦&#¦http://[¦#")
def html(text, folder):
    markup.as_markdown(text.encode(), "https://example.com/", None)


@parser("test:¦\n\t¦$(A)¦A = ¦A += ¦include Makefile¦%¦:¦make ¦c8 ¦python -m ¦pytest ¦./t.sh¦if ¦#¦;¦cd ¦{{A}}")
def recipes(text, folder):
    files = tree({"Makefile": text, "justfile": text, "t.sh": text})
    calls.trace([text, "make test", "just", "./t.sh"], cwd="", read=files.read)
    find_checks(folder, folder, ["a.c"], files, {})


@parser(
    "#[test]¦#[cfg(all(¦fn a()¦mod a¦{¦}¦/*¦r#¦[¦]¦[lib]\n¦[[bin]]\n¦[tool.pytest]\n¦[package]\n¦test¦name¦ = ¦: ¦,¦"
    '{"jest":¦{"scripts":¦import ¦require¦assert¦.start¦.¦(¦)¦python_files=¦.py¦pytest_plugins=¦plugins:¦func '
)
def protection(text, folder):
    names = "a.rs a.js j.py Cargo.toml pyproject.toml package.json setup.cfg .npmrc conftest.py jest.config.js".split()  # noqa: SIM905
    odd, plain = dict.fromkeys(names, text) | {"test_a.py": ""}, dict.fromkeys(names, "") | {"test_a.py": ""}
    new = dict.fromkeys(["test_b.py", "b_test.go"], text)
    for old, now in ((odd, plain), (plain, odd | new)):
        judge = Protection(tree(old), checks=["python j.py"], cwd="", protect=(), unprotect=())
        judge.alterations(tree(now), [*names, *new])


@parser(
    '{"event":"start","name":"pytest"}\n¦{"event":"test"¦}¦[¦=== RUN ¦--- PASS: ¦ (0.1s)¦FAIL\\t¦ [build failed]¦a.go:¦'
    "running 1 test\n¦test ¦ ... ¦ok¦ - ¦(line 1)¦failures:\n¦ Running ¦ Doc-tests ¦test result: ok. ¦1 passed¦ in ¦"
    "Tests: ¦<testsuite>¦</testsuite>¦<testcase ¦<failure>¦/>¦>"
)
def reports(text, folder):
    if not (recorder := RECORDERS.get(folder)):
        command = "pytest; jest; go test; /bin/cargo test"
        places = {"root": folder, "cwd": folder, "folder": folder, "cache": folder / "cache"}
        recorder = RECORDERS[folder] = Recorder(command, **places, environ={"HOME": str(folder)}, junit=["junit.xml"])
    for name in ("events/a.jsonl", "events/a.go", "events/a.cargo", "junit.xml", "output"):
        (folder / name).write_text(text)
    recorder.report(folder / "output", started=0)


RECORDERS = {}


@pytest.mark.parametrize("name", PARSERS)
def test_any_text_gives_a_result_or_our_own_error(name, tmp_path):
    (function, pieces), chance = PARSERS[name], random.Random(name)
    for _ in range(40):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 12)))
        print(repr(text))
        function(text, tmp_path)


def test_a_damaged_document_or_archive_gives_an_answer():
    chance, failures = random.Random(1), 0
    files = {"a.pdf": samples.pdf("One", None), "a.ipynb": samples.notebook(samples.cell("1")).encode()}
    files |= {"a.zip": samples.zipped(files), "a.tgz": gzip.compress(samples.tarred(files.items()))}
    for name, whole in [*files.items()] * 30:
        at = chance.randrange(len(whole))
        content = whole[:at] + chance.randbytes(chance.randint(0, 4)) + whole[at + chance.choice([1, 9, 9999]) :]
        request = Request(name, name, chance.choice(["", "1", "a.pdf:2"]), Window(), room=1000)
        failures += isinstance(opener.answer(io.BytesIO(content), request), Failure)
    assert 0 < failures < 120


LONG = [
    (shell, "a|" * 49_000),
    (shell, "bash -" + "c" * 99_000 + "!"),
    (shell, "rm " + "/a" * 49_000),
    (secrets, "://" * 30_000),
    (secrets, "passwd=:" * 10_000),
    (notes_and_references, "\n" * 100_000),
    (edit, "a\n" * 50_000),
    (html, "<![ <pre>"),
    (recipes, "\n" * 50_000),
    (recipes, "c8 " * 1000),
    (recipes, "test:\n\t$(A)\nA = " + "$(A)" * 500),
    (protection, "\n" * 40_000),
    (protection, "x" + ".start" * 500),
    (protection, '"' + '\\"' * 30_000),
    (protection, "[a]\nb = 1\n[a.b]"),
    (reports, "1 a" + " in" * 20_000),
    (reports, "running " + "1" * 5000 + " tests"),
]


@pytest.mark.parametrize(("function", "text"), LONG, ids=[f"{it.__name__}-{n}" for n, (it, _) in enumerate(LONG)])
def test_a_text_made_to_backtrack_or_recurse_is_answered(function, text, tmp_path):
    """A parser that is quadratic on one of these all but hangs."""
    function(text, tmp_path)
