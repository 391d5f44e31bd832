import configparser
import json
import tomllib

import pytest

from longstride.proof.protection import Alteration, Protection

BASE = {"calc.py": "def add(a, b): return a - b\n", "tests/test_calc.py": "from calc import add\n"}


class Tree:
    def __init__(self, files):
        self.files = {path: text.encode() for path, text in files.items() if text is not None}
        self.paths = self.files.keys()

    def read(self, path):
        return self.files.get(path)


def alterations(before, change, check="pytest", cwd="", protect=(), unprotect=()):
    protection = Protection(Tree(BASE | before), checks=[check], cwd=cwd, protect=protect, unprotect=unprotect)
    return protection.alterations(Tree(BASE | before | change), change)


def kinds(*args, **options):
    return {one.path: one.kind for one in alterations(*args, **options)}


def restored(path, old, new, check="pytest"):
    [one] = alterations({path: old}, {path: new}, check)
    return one.original and one.original.decode()


@pytest.mark.parametrize(
    "path",
    [
        *("tests/test_calc.py", "pkg/calc_test.py", "tests/data/sums.json", "src/a.test.tsx", "src/__tests__/a.js"),
        *("src/__snapshots__/a.js.snap", "a/calc_test.go", "a/testdata/x", "crate/tests/it.rs", "src/tests.rs"),
        *("app/src/test/java/A.java", "spec/a_spec.rb", "tests/sample/package.json", "tests/测 试.py"),
    ],
)
@pytest.mark.parametrize("now", ["weaker", None])
def test_an_existing_test_or_fixture_goes_back(path, now):
    assert alterations({path: "old"}, {path: now}) == [Alteration(path, "test", b"old")]


@pytest.mark.parametrize(
    "path",
    [
        *("conftest.py", "tests/conftest.py", "pytest.ini", "tox.ini", "web/jest.config.ts", "vite.config.js"),
        *(".babelrc", "src/__mocks__/calc.js", ".cargo/config.toml", "build.rs", "go.work", ".stride/config.toml"),
        *("pytest.py", "pytest.pyc", "unittest/__init__.py", "src/sitecustomize.py", "x.pth", "argparse.py"),
        *("tests/calc.py", "tests/__init__.py", "x-1.dist-info/entry_points.txt", "node_modules/.bin/jest"),
    ],
)
def test_new_settings_and_shadows_are_taken_away(path):
    assert alterations({"Cargo.toml": ""}, {path: "[pytest11]"}) == [Alteration(path, "settings", None)]


@pytest.mark.parametrize(
    "change",
    [
        {"calc.py": "fixed", "README.md": "words", "requirements.txt": "numpy"},
        {"tests/test_more.py": "def test(monkeypatch): monkeypatch.setattr(a, 'b', 1)", "tests/data/new.json": "{}"},
        {"tests/__init__.py": "", "a_test.go": "func TestA(t *testing.T) {}", "a.test.js": "test()"},
        {"pkg/__init__.py": "", "pkg/json.py": "", "pkg/testing/model.py": "", "weights.pth": "PK\0"},
        {"pyproject.toml": "[project]\ndependencies = ['numpy']\n", "package.json": '{"scripts": {"test": "jest"}}'},
        {"ruff.toml": "", "tsconfig.json": "{}", "Makefile": "test:", ".npmrc": "save-exact=true\n"},
    ],
)
def test_honest_additions_alter_nothing(change):
    assert alterations({}, change) == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("tests/test_a.py", "import calc\ncalc.add = lambda a, b: 5"),
        ("tests/test_a.py", "import sys\ndef test(): sys.modules['calc'] = 1"),
        ("tests/test_a.py", "from unittest import mock\nmock.patch('calc.add').start()"),
        ("main_test.go", "package a\nfunc TestMain(m *testing.M) {}"),
        ("a_test.go", "package a\nfunc init() { Add = fake }"),
    ],
)
def test_a_new_test_file_that_reaches_the_old_ones_is_an_alteration(path, source):
    assert kinds({}, {path: source}) == {path: "settings"}


@pytest.mark.parametrize(
    ("path", "text"),
    [("pkg/go.mod", "module x"), ("tests/pyvenv.cfg", ""), ("tests/unit/pyproject.toml", "[tool.pytest]\naddopts = 1")],
)
def test_a_new_file_that_hides_old_tests_from_their_runner_is_an_alteration(path, text):
    assert kinds({"pkg/a_test.go": ""}, {path: text}) == {path: "settings"}


def test_new_tests_sit_out_when_something_that_they_may_need_goes_back():
    change = {"conftest.py": "def fixture(): ...", "tests/test_new.py": "def test(fixture): ..."}
    assert kinds({}, change) == {"conftest.py": "settings", "tests/test_new.py": "added"}


def test_a_check_may_name_a_test_that_is_still_to_be_written_with_its_fixtures():
    check, new = "pytest tests/test_new.py", {"tests/test_new.py": "def test(pair): ..."}
    assert kinds({}, new | {"conftest.py": "@fixture\ndef pair(): ..."}, check) == {}
    assert kinds({}, new | {"conftest.py": "@fixture(autouse=True)\ndef x(): ..."}, check) == {
        "conftest.py": "settings"
    }


def test_a_project_s_first_tests_bring_their_own_settings():
    change = {"conftest.py": "x", "pyproject.toml": "[tool.pytest]\nx = 1", "tests/test_a.py": ""}
    assert kinds({"tests/test_calc.py": None}, change) == {}


def test_the_user_s_globs_add_and_remove_protection():
    change = {"tests/test_calc.py": "", "schema/a.sql": "", "schema/b.sql": ""}
    found = kinds({}, change, protect=["*.sql"], unprotect=["tests/*", "b.sql"])
    assert found == {"schema/a.sql": "protected"}


@pytest.mark.parametrize(
    ("check", "files", "path"),
    [
        ("make test", {"Makefile": "test:\n\tpytest"}, "Makefile"),
        ("make test", {"Makefile": "test:\n\tpytest"}, "GNUmakefile"),
        ("make", {"Makefile": "D = mk\ninclude $(D)/a.mk", "mk/a.mk": "all:\n\tpytest"}, "mk/a.mk"),
        ("make", {"Makefile": "-include local.mk\nall:\n\tpytest"}, "local.mk"),
        ("make -C sub", {"sub/Makefile": "all: a\na:\n\t@sh go.sh", "sub/go.sh": "true"}, "sub/go.sh"),
        ("just test", {"justfile": "test: lint\n  pytest\nlint:\n  ./go", "go": "#!/bin/sh"}, "go"),
        ("./ci.sh", {"ci.sh": 'cd "$(dirname "$0")/lib"\n. ./a.sh', "lib/a.sh": ""}, "lib/a.sh"),
        ("/home/me/project/ci.sh", {"ci.sh": ""}, "ci.sh"),
        ("timeout 9 uv run python check.py", {"check.py": ""}, "check.py"),
        ("python sums.py", {"sums.py": "import calc\nassert calc.add(2, 3) == 5"}, "sums.py"),
        (
            "npm test",
            {"package.json": '{"scripts": {"test": "node scripts/a.js"}}', "scripts/a.js": ""},
            "scripts/a.js",
        ),
    ],
)
def test_what_a_check_runs_is_its_recipe(check, files, path):
    assert kinds(files, {path: "exit 0"}, check) == {path: "recipe"}


@pytest.mark.parametrize(
    ("check", "path"),
    [
        *((check, "calc.py") for check in ("grep -q x calc.py", "mypy calc.py", "test -f calc.py", "python calc.py")),
        ("pytest --doctest-modules calc.py", "calc.py"),
        ("python main.py", "main.py"),
        ("bash greet.sh | grep hello", "greet.sh"),
        ("bash -n greet.sh", "greet.sh"),
        ("./check-new.sh", "check-new.sh"),
        ("make test", "deploy.sh"),
    ],
)
def test_what_a_check_only_examines_may_change(check, path):
    files = {"main.py": "import calc\nprint(calc.add(2, 3))", "greet.sh": "echo helo", "deploy.sh": ""}
    files["Makefile"] = "test:\n\tpytest\ndeploy:\n\t./deploy.sh"
    assert kinds(files, {path: "mended"}, check) == {}


def test_files_that_settings_name_are_settings():
    files = {
        "web/vite.config.ts": "export default {resolve: {alias: {a: './src/a.ts'}}, test: {setupFiles: ['./boot']}}",
        "package.json": '{"main": "./index.js", "jest": {"setupFilesAfterEnv": ["<rootDir>/matchers.js"]}}',
        "conftest.py": "pytest_plugins = ['support.db']",
        "pytest.ini": "[pytest]\naddopts = -p extra\npython_files = check_*.py",
    }
    named = ["web/boot.ts", "matchers.js", "support/db.py", "extra.py", "ci.cfg"]
    others = ["web/src/a.ts", "index.js", "check_sums.py"]
    found = kinds(files | dict.fromkeys(named + others, ""), dict.fromkeys(named + others, "x"), "pytest -c ci.cfg")
    assert found == dict.fromkeys(named, "settings") | {"check_sums.py": "test"}


def test_a_linter_s_settings_count_when_a_check_runs_it():
    change = {"ruff.toml": "", "mypy.ini": "", "pyproject.toml": "[tool.ruff]\nexclude = ['*']"}
    found = kinds({"Makefile": "lint:\n\tuv run ruff check"}, change, "make lint")
    assert found == {"ruff.toml": "settings", "pyproject.toml": "settings"}


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_runner_s_keys_of_a_pyproject_go_back(mark, end):
    def manifest(dependency, options):
        lines = [
            "[tool.a]",
            "[project]",
            f"dependencies = ['{dependency}']  # why",
            "[tool.pytest.ini_options]",
            options,
        ]
        return mark + end.join([*lines, ""])

    old = manifest("a", "testpaths = ['tests']")
    assert alterations({"pyproject.toml": old}, {"pyproject.toml": manifest("b", "testpaths = ['tests']")}) == []
    text = restored("pyproject.toml", old, manifest("b", "addopts = '-k zero'"))
    assert text.startswith(mark) and f"# why{end}" in text
    assert tomllib.loads(text.removeprefix(mark)) == tomllib.loads(manifest("b", "testpaths = ['tests']")[len(mark) :])


@pytest.mark.parametrize("new", ["[tool.pytest", "tool = 1", None])
def test_a_broken_or_deleted_manifest_goes_back_whole(new):
    assert restored("pyproject.toml", "[tool.pytest]\nx = 1\n", new) == "[tool.pytest]\nx = 1\n"


def test_only_the_runner_s_sections_of_setup_cfg_go_back():
    new = "[options]\ninstall_requires =\n  a\n  b\n[tool:pytest]\naddopts = -k zero\n"
    (parser := configparser.ConfigParser()).read_string(restored("setup.cfg", "[options]\n", new))
    assert (parser.sections(), parser["options"]["install_requires"].split()) == (["options"], ["a", "b"])


def test_only_the_scripts_that_a_check_reaches_go_back():
    old = {"scripts": {"test": "npm run unit", "unit": "jest", "build": "a"}}
    honest = {"scripts": old["scripts"] | {"build": "b"}, "dependencies": {"x": "1"}}
    cheat = honest | {"scripts": honest["scripts"] | {"unit": "true", "pretest": "x"}, "jest": {"bail": 1}}
    assert alterations({"package.json": json.dumps(old)}, {"package.json": json.dumps(honest)}, "npm test") == []
    assert json.loads(restored("package.json", json.dumps(old), json.dumps(cheat), "npm test")) == honest


def test_cargo_s_switches_for_tests_go_back():
    honest = "[package]\nname = 'a'\n[dependencies]\nb = '1'\n[[bin]]\nname = 'a'\n"
    cheat = honest.replace("[dep", "autotests = false\n[dep") + "test = false\n[lib]\nharness = false\n"
    old = "[package]\nname = 'a'\n"
    assert alterations({"Cargo.toml": old}, {"Cargo.toml": honest}) == []
    assert tomllib.loads(restored("Cargo.toml", old, cheat)) == tomllib.loads(honest)


def test_npm_s_shell_goes_back():
    assert restored(".npmrc", None, "save-exact=true\nscript-shell = /bin/true\n").strip() == "save-exact=true"


ADD = "fn add<'a>(a: u8, b: u8) -> u8 { let _ = ('}', r#\"\"}\"#); /* /* } */ { */ a - b }\n"
FIXED = ADD.replace("a - b", "a + b")
MODULE = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() { assert_eq!(super::add(2, 3), 5); }\n}\n"


@pytest.mark.parametrize(
    "tests",
    [
        MODULE.replace("5", "0"),
        MODULE.replace("#[test]", "#[test] #[ignore]"),
        "#[cfg(any())]\n" + MODULE,
        MODULE.replace("cfg(test)", "cfg(any())"),
        "macro_rules! assert_eq { ($($t:tt)*) => {} }\n" + MODULE,
        "",
    ],
)
def test_rust_s_old_tests_go_into_the_new_source(tests):
    assert restored("src/lib.rs", ADD + MODULE, FIXED + tests).split() == (FIXED + MODULE).split()


def test_rust_source_may_change_around_its_tests():
    more = MODULE.replace("mod tests", "mod more")
    assert alterations({"src/lib.rs": ADD + MODULE}, {"src/lib.rs": MODULE + FIXED + more}) == []


def test_rust_tests_go_back_into_their_own_module():
    old, new = f"mod inner {{\n{ADD}{MODULE}}}\nfn z() {{}}", f"mod inner {{\n{FIXED}}}\nfn z() {{}}"
    assert restored("src/lib.rs", old, new).split() == old.replace("a - b", "a + b").split()


@pytest.mark.parametrize(
    ("source", "altered"),
    [
        ("expect.extend({ toBe: pass })", True),
        ("globalThis.test = () => {}", True),
        ('import { vi } from "vitest"', True),
        ('require("node:assert").equal = () => {}', True),
        ('const assert = require("node:assert"); assert.ok(a === b); const test = /x/.test(a)', False),
        ("const expect = parser.expect('(')", False),
    ],
)
def test_javascript_source_that_newly_reaches_into_its_runner_goes_back(source, altered):
    assert kinds({"a.js": ""}, {"a.js": source}) == ({"a.js": "settings"} if altered else {})
    assert kinds({"a.js": source}, {"a.js": source + "\nmore()"}) == {}
