import json
import subprocess
import sys
from pathlib import Path

import pytest

from longstride.proof.discovery import find_checks

ENVIRON = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
PYTEST = "def test_a():\n    pass\n"
UNITTEST = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"


class Tree:
    def __init__(self, files):
        self.files, self.paths = files, files.keys()

    def read(self, path):
        return self.files[path].encode() if path in self.files else None


def node(script, **more):
    return {"package.json": json.dumps({"scripts": {"test": script}, **more}), "a.test.js": ""}


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"tests/test_a.py": PYTEST}, "python -m pytest -q"),
        ({"tests/test_a.py": UNITTEST, "pyproject.toml": "[tool.pytest]"}, "python -m pytest -q"),
        ({"manage.py": "", "app/tests.py": UNITTEST}, "python manage.py test"),
        (node("jest"), "npm test"),
        (node("jest --watchAll"), "npm test -- --watchAll=false"),
        (node("vitest") | {"pnpm-lock.yaml": ""}, "pnpm test --run"),
        (node("vitest run", packageManager="yarn@4.0.0"), "yarn test"),
        (node("react-scripts test"), "npm test -- --watchAll=false"),
        ({"go.mod": "", "a/a_test.go": ""}, "go test ./..."),
        ({"Cargo.toml": "", "src/lib.rs": "#[test] fn a() {}"}, "cargo test --no-fail-fast"),
        ({"Makefile": "all:\ntest: all\n\t./run"}, "make test"),
        (node('echo "Error: no test specified" && exit 1'), None),
        (node("mocha --watch"), None),
        ({"package.json": "[", "pyproject.toml": "", "go.mod": "", "Cargo.toml": "", "Makefile": "test := 1"}, None),
        ({"node_modules/x/test_a.py": PYTEST}, None),
    ],
)
def test_a_package_s_own_command_is_found(tmp_path, files, check):
    assert find_checks(tmp_path, tmp_path, ["data.txt"], Tree(files), ENVIRON) == ([check] if check else [])


@pytest.mark.parametrize("names", [["test_a.py"], ["tests/test_a.py"], ["tests/__init__.py", "tests/a_test.py"]])
def test_the_unittest_command_finds_the_tests(tmp_path, names):
    files = {name: "" if "__" in name else UNITTEST for name in names}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    [check] = find_checks(tmp_path, tmp_path, ["a.py"], Tree(files), ENVIRON)
    assert (
        "Ran 1 test"
        in subprocess.run(check, shell=True, cwd=tmp_path, env=ENVIRON, capture_output=True, text=True).stderr
    )


def test_each_changed_file_leads_to_its_nearest_package(tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(sys.executable)
    files = {"api/pyproject.toml": "", "api/test_a.py": PYTEST, "tool/go.mod": "", "tool/a_test.go": ""}
    files |= {f"my web/{name}": text for name, text in node("jest").items()}
    files |= {f"my web/tests/sample/{name}": text for name, text in node("exit 1").items()}
    changed = ["api/a.py", "api/b.py", "my web/src/a.ts", "my web/tests/sample/a.js"]
    assert find_checks(tmp_path, tmp_path / "api", changed, Tree(files), ENVIRON) == [
        "../.venv/bin/python -m pytest -q",
        "cd '../my web' && npm test",
    ]


def test_a_file_s_language_chooses_among_packages_in_one_folder(tmp_path):
    files = node("jest") | {"test_a.py": PYTEST}
    assert find_checks(tmp_path, tmp_path, ["a.js"], Tree(files), ENVIRON) == ["npm test"]
    assert find_checks(tmp_path, tmp_path, ["a.py"], Tree(files), ENVIRON) == ["python -m pytest -q"]
