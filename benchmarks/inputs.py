"""How the work on files, notes, skills and test results grows with them: each at one size, and at ten times that.

python benchmarks/inputs.py

Times are this process's CPU time, so they leave out what git and ripgrep take.
"""

import json
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from longstride.conventions import rules, skills
from longstride.home import Home
from longstride.journal.records import TestStatus
from longstride.memory import Memory
from longstride.policy.secrets import Secrets
from longstride.proof.comparison import compare
from longstride.proof.discovery import find_checks
from longstride.proof.protection import Protection
from longstride.proof.runners import Recorder, TestResult
from longstride.tools import lines
from longstride.tools.changes import Target
from longstride.tools.edit import Edit
from longstride.tools.matching import near_miss
from longstride.workspace.formats import Window
from longstride.workspace.place import Place

CASES = []


def case(what, size):
    """The function prepares its input, and gives the work to be timed."""
    return lambda function: CASES.append((what, size, function))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def rows(size):
    return "".join(f"row {n}, {n * 7919 % 10007}, some more words of it\r\n" for n in range(size))


def tree(files):
    return SimpleNamespace(paths=files, read=files.get)


def report(folder, files):
    places = dict.fromkeys(("root", "cwd", "folder"), folder)
    recorder = Recorder("true", **places, cache=folder / "cache", environ={"HOME": str(folder)})
    write(folder, files)
    return lambda: recorder.report(folder / "output", started=0)


@case("`read` the tail, by lines in the file", 100_000)
def _(folder, size):
    write(folder, {"a": rows(size)})
    context = SimpleNamespace(secrets=Secrets({}, []))

    def read():
        with open(folder / "a", "rb") as file:
            lines.numbered(context, "a", file, Window(tail=100))

    return read


@case("`edit` every line", 20_000)
def _(folder, size):
    target = Target(folder / "a", "a", rows(size))
    return lambda: Edit("a", "it\n", "this\n", all=True).change(None, target)


@case("the nearest lines to a failed `edit`", 20_000)
def _(folder, size):
    text = rows(size)
    return lambda: near_miss(text, "row 77, 1, some more words of that")


@case("secrets in a `.env` file", 2000)
def _(folder, size):
    write(folder, {".env": "".join(f"TOKEN_{n}=value-{n:09}\n" for n in range(size))})
    return lambda: Secrets({}, [folder])


@case("search notes, all about one file of 1 MB", 200)
def _(folder, size):
    write(folder, {f"memory/user/{n}.md": f"---\nfile: a\nhash: b\n---\nFact {n} of tests." for n in range(size)})
    write(folder, {"a": "a" * 10**6})
    return lambda: Memory(Home(folder, folder / "config.toml"), folder).for_model("tests")


@case("list skills", 10)
def _(folder, size):
    write(folder, {f".agents/skills/{n}/SKILL.md": f"---\ndescription: {'word ' * 99}\n---" for n in range(size)})
    place, home = Place.find(folder), Home(folder, folder / "config.toml")
    return lambda: skills.listing(skills.find(place, home, {"HOME": str(folder / "home")}), place)


@case("look for a folder's rules, by files in it", 1000)
def _(folder, size):
    write(folder, {f"a/{n}.py": "" for n in range(size)})
    place = Place.find(folder)
    return lambda: rules.nested_rules(place, folder / "a/1.py")


@case("protected files that changed, among ten times as many", 1000)
def _(folder, size):
    files = {f"p{n % 99}/{'test_' * (n < size)}m{n}.py": b"" for n in range(size * 10)}
    terms = {"checks": ["pytest"], "cwd": "", "protect": (), "unprotect": ()}
    return lambda: Protection(tree(files), **terms).alterations(tree(files), list(files)[:size])


@case("find the checks of packages with 30 files", 100)
def _(folder, size):
    files = {f"p{n}/{name}": b"" for n in range(size) for name in ("go.mod", *(f"{it}_test.go" for it in range(29)))}
    return lambda: find_checks(folder, folder, [f"p{n}/a.go" for n in range(size)], tree(files), {})


@case("pytest's results", 10_000)
def _(folder, size):
    tests = ({"event": "test", "name": f"t{n}", "file": f"{folder}/a.py", "status": "passed"} for n in range(size))
    events = [{"event": "start", "name": "pytest"}, *tests]
    return report(folder, {"events/a.jsonl": "\n".join(map(json.dumps, events))})


@case("JUnit's results", 10_000)
def _(folder, size):
    tests = "".join(f'<testcase classname="a" name="t{n}"/>' for n in range(size))
    return report(folder, {"junit.xml": f"<testsuite>{tests}</testsuite>"})


@case("cargo's results, by crates", 30)
def _(folder, size):
    files = {f"c{n}/Cargo.toml": f'[package]\nname = "c{n}"' for n in range(size)}
    files |= {f"c{n}/src/lib.rs": "fn a() {}" for n in range(size)}
    said = (f" Running unittests src/lib.rs (deps/c{n}-0)\nrunning 1 test\ntest a ... ok\n" for n in range(size))
    return report(folder, files | {"events/a.cargo": "".join(said)})


@case("compare two runs, by files of 20 tests that now load", 200)
def _(folder, size):
    before = [TestResult(f"t{n}.py", f"t{n}.py", TestStatus.FAILED) for n in range(size)]
    now = [TestResult(f"{it.id}::t{n}", it.file, TestStatus.PASSED) for it in before for n in range(20)]
    return lambda: compare(before, now, lambda path: False)


def milliseconds(prepare, size):
    with tempfile.TemporaryDirectory() as folder:
        work, times = prepare(Path(folder).resolve(), size), []
        for _ in range(3):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return min(times) * 1000


if __name__ == "__main__":
    print("| work | size | ms | ms at ten times the size |\n|---|---|---|---|")
    for what, size, prepare in CASES:
        print(f"| {what} | {size:,} | {milliseconds(prepare, size):.1f} | {milliseconds(prepare, size * 10):.1f} |")
