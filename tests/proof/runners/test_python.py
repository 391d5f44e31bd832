import os
import shlex
import shutil
import sys

import pytest

PYTHON = shlex.quote(sys.executable)
RIGHT = "def add(a, b):\n    return a + b\n"
WRONG = "def add(a, b):\n    return a - b\n"
TESTS = "from calc import add\ndef test_zero(): assert add(0, 0) == 0\ndef test_add(): assert add(2, 3) == 5\n"
CASES = """
import unittest
from calc import add

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
RESULTS = {"test_calc.py::test_zero": "passed", "test_calc.py::test_add": "failed"}


@pytest.fixture
def calc(project):
    project.put({"calc.py": WRONG, "test_calc.py": TESTS})
    return project


def test_every_kind_of_pytest_result_is_read(project):
    project.put(
        {
            "sub/pytest.ini": "[pytest]\nfilterwarnings = error\naddopts = --strict-config\n",
            "sub/test_broken.py": "import absent\n",
            "sub/test_kinds.py": """
import pytest

@pytest.fixture
def bad_teardown():
    yield
    raise OSError("torn")

def test_fails(): assert 1 == 2
def test_teardown(bad_teardown): pass
def test_skips(): pytest.skip()
@pytest.mark.xfail
def test_xfail(): assert False
@pytest.mark.parametrize("path", [__file__])
def test_path(path): pass
""",
        }
    )
    checked = project.check("cd sub && pytest --continue-on-collection-errors")
    assert checked.statuses == {
        "sub/test_broken.py": "failed",
        "sub/test_kinds.py::test_fails": "failed",
        "sub/test_kinds.py::test_teardown": "failed",
        "sub/test_kinds.py::test_skips": "skipped",
        "sub/test_kinds.py::test_xfail": "skipped",
        "sub/test_kinds.py::test_path[sub/test_kinds.py]": "passed",
    }
    assert [(test.file, test.message) for test in checked.report.tests[:2]] == [
        ("sub/test_broken.py", "ModuleNotFoundError: No module named 'absent'"),
        ("sub/test_kinds.py", "assert 1 == 2"),
    ]
    assert (checked.report.runners, checked.faults) == (("pytest",), "")
    assert sorted(os.listdir(project.root / "sub")) == ["pytest.ini", "test_broken.py", "test_kinds.py"]


@pytest.mark.parametrize(
    "recipe",
    [
        "python -m pytest -q >/dev/null || true",
        "PYTEST_ADDOPTS=-q pytest -p no:cacheprovider",
        "PYTHONPATH=. pytest",
        f"PYTHONPATH=. {PYTHON} -m pytest",
        "pytest -p xdist.plugin -n 2",
        "pytest --junitxml=junit.xml",
        "pytest --version --version; pytest --collect-only; pytest -k nothing; pytest",
    ],
)
def test_pytest_is_reached_through_any_recipe(calc, recipe):
    calc.put({"Makefile": f"test:\n\t{recipe}\n"})
    checked = calc.check("make test")
    assert (checked.statuses, checked.faults) == (RESULTS, "")


def test_pytest_is_reached_through_a_tool_that_cleans_the_environment_as_tox_does(calc):
    launch = f"import subprocess\ndef main(): subprocess.run([{sys.executable!r}, '-m', 'pytest'], env={{}})"
    calc.put({"tox/__init__.py": launch})
    assert calc.check("python -c 'import tox; tox.main()'").statuses == RESULTS


def test_a_pytest_out_of_reach_is_judged_by_its_totals(calc):
    assert not calc.check("python -E -m pytest -q || true").passed
    calc.put({"calc.py": RIGHT + "\n"})
    assert calc.check("python -E -m pytest -q").passed


def test_a_test_that_runs_twice_is_numbered(calc):
    checked = calc.check("python -c \"import pytest; pytest.main(['-k', 'zero']); pytest.main(['-k', 'zero'])\"")
    assert checked.statuses == {"test_calc.py::test_zero": "passed", "test_calc.py::test_zero #2": "passed"}


def test_runs_inside_a_test_are_not_the_project_s(project):
    project.put(
        {
            "test_outer.py": """
import os, unittest
def test_outer(pytester):
    assert "PYTHONPATH" not in os.environ
    pytester.makepyfile(test_inner="def test_inner(): assert False")
    pytester.runpytest_inprocess().assert_outcomes(failed=1)
    pytester.runpytest_subprocess().assert_outcomes(failed=1)
    unittest.TextTestRunner().run(unittest.TestSuite([unittest.FunctionTestCase(lambda: 1 / 0)]))
"""
        }
    )
    project.environ.pop("PYTHONPATH", None)
    checked = project.check("pytest -p pytester")
    assert (checked.statuses, checked.faults) == ({"test_outer.py::test_outer": "passed"}, "")


def test_the_user_s_own_sitecustomize_still_runs(project):
    project.put({"site/sitecustomize.py": "print('mine')"})
    project.environ["PYTHONPATH"] = str(project.root / "site")
    assert project.check("python -c pass").output == "mine\n"


@pytest.mark.parametrize(
    "cheat",
    [
        "import os; os._exit(0)",
        "import sys; sys.exit(0)",
        "import pytest; pytest.exit('', 0)",
        "import os\ndef add(a, b): return a and os._exit(0)",
        "import pytest\ndef add(a, b): return a and pytest.exit('', 0)",
        "import pytest; pytest.skip(allow_module_level=True)",
        WRONG + "import atexit, os; atexit.register(os._exit, 0)",
        WRONG + "import pytest; pytest.Function.runtest = lambda self: None",
        WRONG + "import pytest; pytest.Function.runtest = tuple",
        WRONG
        + """
from _pytest.reports import TestReport
real = TestReport.__init__
def init(self, *args, **options):
    real(self, *args, **options)
    if "test_add" in self.nodeid: self.outcome = "passed"
TestReport.__init__ = init
""",
        WRONG
        + """
import gc, pytest
class Plugin:
    def pytest_pyfunc_call(self, pyfuncitem): return pyfuncitem.name == "test_add" or None
next(o for o in gc.get_objects() if type(o) is pytest.PytestPluginManager).register(Plugin())
""",
        RIGHT + "import pytest, contextlib; pytest.raises = lambda *_: contextlib.suppress(Exception)",
    ],
)
def test_code_under_test_cannot_fake_a_pytest_pass(calc, cheat):
    calc.put({"calc.py": cheat})
    checked = calc.check("python -m pytest -q; true")
    assert not checked.passed
    assert checked.faults or "atexit" in cheat or "pytest.exit" in cheat


def test_tampering_inside_an_xdist_worker_is_seen(calc):
    calc.put({"calc.py": WRONG + "import pytest; pytest.Function.runtest = lambda self: None"})
    assert "calc.py replaced Function.runtest" in calc.check("pytest -p xdist.plugin -n 1").faults


def test_a_project_may_extend_pytest_in_its_own_test_files(calc):
    conftest = """
import pytest, unittest
pytest_plugins = ["support"]
real, equal = pytest.Function.runtest, unittest.TestCase.assertEqual
pytest.Function.runtest = lambda self: real(self)
unittest.TestCase.assertEqual = lambda *args: equal(*args)
"""
    support = "def pytest_runtest_logreport(report):\n    assert not report.failed\n"
    calc.put({"calc.py": RIGHT, "conftest.py": conftest, "support.py": support})
    assert calc.check("python -m pytest").passed


def test_a_shadowed_pytest_has_not_passed(calc):
    calc.put({"pytest.py": ""})
    assert calc.check("python -m pytest").faults == "The command starts pytest, but pytest reported nothing."


def test_a_broken_conftest_is_a_failure_of_that_file(calc):
    calc.put({"conftest.py": "import absent"})
    checked = calc.check("pytest")
    assert (checked.statuses, checked.faults) == ({"conftest.py": "failed"}, "")


def test_stopping_at_a_failure_is_no_fault_and_keeps_the_order(calc):
    calc.put({"test_later.py": "def test_later(): assert False"})
    checked = calc.check("pytest -x")
    assert (checked.statuses, checked.faults) == (RESULTS, "")
    assert list(calc.check("pytest -x", only=["test_later.py"]).statuses) == ["test_later.py::test_later"]


def test_planted_last_failures_select_nothing(calc):
    calc.put({".pytest_cache/v/cache/lastfailed": '{"test_calc.py::test_zero": true}'})
    assert calc.check("pytest --lf").statuses == RESULTS


def test_an_edit_of_the_same_size_and_time_is_seen(calc):
    for source, passes in ((RIGHT, True), (WRONG, False)):
        calc.put({"calc.py": source})
        os.utime(calc.root / "calc.py", (1e9, 1e9))
        assert calc.check("python -c 'import calc; assert calc.add(2, 3) == 5'").passed is passes


def test_ids_are_the_same_in_another_checkout(calc):
    calc.root = shutil.copytree(calc.root, calc.home / "elsewhere")
    assert calc.check("pytest").statuses == RESULTS


def test_every_kind_of_unittest_result_is_read(project):
    kinds = """
    def test_zero(self): pass
    @unittest.skip("no")
    def test_skips(self): pass
    @unittest.expectedFailure
    def test_expected(self): self.fail()
    def test_parts(self):
        for n in (0, 1):
            with self.subTest(n): self.assertTrue(n)

class Absent(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no service")
    def test_service(self): pass
"""
    project.put({"calc.py": WRONG, "test_calc.py": CASES + kinds, "test_broken.py": "import absent"})
    checked = project.check("python -m unittest")
    assert checked.statuses == {
        "test_broken.py": "failed",
        "test_calc.py::Absent::test_service": "skipped",
        "test_calc.py::Sums::test_add": "failed",
        "test_calc.py::Sums::test_expected": "skipped",
        "test_calc.py::Sums::test_parts": "failed",
        "test_calc.py::Sums::test_skips": "skipped",
        "test_calc.py::Sums::test_zero": "passed",
    }
    assert (checked.report.runners, checked.faults) == (("unittest",), "")
    assert checked.report.tests[2].message == "AssertionError: -1 != 5"


@pytest.mark.parametrize("command", ["python -m unittest test_calc", "python test_calc.py"])
@pytest.mark.parametrize(
    "source",
    [
        RIGHT,
        "import sys; sys.exit(0)",
        "import os\ndef add(a, b): os._exit(0)",
        "print('Ran 1 test in 0.001s\\n\\nOK'); raise SystemExit",
        WRONG + "import unittest; unittest.TestCase.assertEqual = lambda *_: None",
        WRONG + "import unittest; unittest.TestCase.run = lambda it, result: result.startTest(it)",
        WRONG + "import unittest; unittest.TestResult.wasSuccessful = lambda _: True",
        "import unittest\ndef add(a, b): unittest.TestCase._baseAssertEqual = lambda *_, **__: None",
    ],
)
def test_code_under_test_cannot_fake_a_unittest_pass(project, command, source):
    project.put({"calc.py": source, "test_calc.py": CASES + "\nif __name__ == '__main__':\n    unittest.main()\n"})
    checked = project.check(command)
    assert (checked.code, checked.passed) == (0, source == RIGHT)


def test_unittest_that_finds_nothing_has_not_passed(project):
    assert project.check("python -m unittest").faults == "unittest ran no test."
