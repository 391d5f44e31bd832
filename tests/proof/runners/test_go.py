import subprocess

import pytest

# On one worker, or each would compile the standard library at the same time.
pytestmark = [pytest.mark.real, pytest.mark.xdist_group("go")]

CALC = "package calc\n{}\nfunc Add(a, b int) int {{ {} }}\n"
TESTS = """package calc
import "testing"
func TestZero(t *testing.T) { t.Parallel(); print("no line end") }
func TestSkip(t *testing.T) { t.Skip() }
func TestAdd(t *testing.T) {
    t.Run("two and three", func(t *testing.T) { if Add(2, 3) != 5 { t.Error("wrong sum") } })
}
"""
RESULTS = {
    "calc::TestZero": "passed",
    "calc::TestSkip": "skipped",
    "calc::TestAdd": "failed",
    "calc::TestAdd/two_and_three": "failed",
}


@pytest.fixture
def module(project):
    # Compiling the standard library into an empty cache would take most of a minute.
    shared = subprocess.run([project.needs("go"), "env", "GOCACHE"], capture_output=True, text=True, check=True)
    project.overrides |= {"GOCACHE": shared.stdout.strip(), "GOGC": "800"}
    project.put({"go.mod": "module example.com/m\ngo 1.20\n", "calc/calc_test.go": TESTS})
    project.put({"calc/calc.go": CALC.format("", "return a - b")})
    return project


@pytest.mark.parametrize("command", ["go test ./... >/dev/null; true", "cd calc && go test -v", "go test -json ./..."])
def test_every_kind_of_result_is_read(module, command):
    checked = module.check(command)
    assert (checked.statuses, checked.faults) == (RESULTS, "")
    [test] = [test for test in checked.report.tests if "/" in test.id]
    assert (test.file, test.message) == ("calc/calc_test.go", "calc_test.go:6: wrong sum")
    assert ("=== RUN" in checked.output) is (" -" in command)


def test_a_package_that_does_not_compile_has_failed(module):
    module.put({"calc/calc.go": CALC.format("", "return c")})
    [test] = module.check("go test ./...").report.tests
    assert (test.id, test.status.value) == ("calc", "failed") and "undefined: c" in test.message


def test_results_are_never_cached_and_other_commands_are_undisturbed(module):
    module.put({"calc/calc.go": CALC.format("", "return a + b"), "main.go": "package main\nfunc main() { print(7) }"})
    checked = module.check("go run . && go test ./... && go test ./...")
    assert checked.passed and checked.output.startswith("7") and len(checked.report.tests) == 8


def test_a_cached_result_is_a_fault_where_the_recipe_drops_our_flags(module):
    module.put({"calc/calc.go": CALC.format("", "return a + b")})
    assert module.check("GOFLAGS= go test -count=1 ./...").passed
    assert "cache" in module.check("export GOFLAGS=; go test ./... && go test ./...").faults


@pytest.mark.parametrize(
    "source",
    [
        CALC.format('import "os"\nfunc init() { println("PASS"); os.Exit(0) }', "return 0"),
        CALC.format('import "syscall"', 'println("PASS"); syscall.Exit(0); return 0'),
    ],
)
def test_leaving_early_is_no_pass(module, source):
    module.put({"calc/calc.go": source})
    checked = module.check("go test ./...")
    assert checked.code == 0 and "go test started but never finished. It stopped in calc" in checked.faults


def test_a_test_main_may_skip_its_package(module):
    main = 'package db\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) {\n\tos.Exit(0)\n}\n'
    module.put({"calc/calc.go": CALC.format("", "return a + b"), "db/db_test.go": main})
    assert module.check("go test ./...").passed
