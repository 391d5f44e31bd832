import json

import pytest

pytestmark = pytest.mark.real

RIGHT = "exports.add = (a, b) => a + b;\n"
KINDS = """
describe("sums", () => {
  test("zero", () => expect(add(0, 0)).toBe(0));
  test("zero", () => {});
  test("adds", () => expect(add(2, 3)).toBe(6));
  test.skip("later", () => {});
  test.todo("someday");
});
describe.skip("off", () => { test("inner", () => {}); });
"""
RESULTS = {
    "web/broken.test.js": "failed",
    "web/calc.test.js::sums > zero": "passed",
    "web/calc.test.js::sums > zero #2": "passed",
    "web/calc.test.js::sums > adds": "failed",
    "web/calc.test.js::sums > later": "skipped",
    "web/calc.test.js::sums > someday": "skipped",
    "web/calc.test.js::off > inner": "skipped",
}
COMMANDS = {"jest": "jest", "vitest": "vitest run --globals"}
ONE = 'test("adds", () => expect(add(2, 3)).toBe(5));'


@pytest.fixture(params=["jest", "vitest"])
def runner(request, project):
    project.needs(request.param)
    return request.param


def package(project, runner, tests, script=None, calc=RIGHT):
    manifest = json.dumps({"scripts": {"test": script or COMMANDS[runner]}})
    header = 'const { add } = require("./calc.cjs");\n'
    project.put({"web/package.json": manifest, "web/calc.cjs": calc, "web/calc.test.js": header + tests})


def test_every_kind_of_result_is_read(project, runner):
    package(project, runner, KINDS)
    project.put({"web/broken.test.js": "throw new Error('cannot load')"})
    checked = project.check("cd web && npm test >/dev/null 2>&1; true")
    assert (checked.statuses, checked.faults, checked.report.runners) == (RESULTS, "", (runner,))
    messages = {test.id: test.message for test in checked.report.tests}
    assert "6" in messages["web/calc.test.js::sums > adds"] and "cannot load" in messages["web/broken.test.js"]


def test_a_script_may_set_its_own_node_options(project, runner):
    package(project, runner, ONE, f"NODE_OPTIONS=--no-warnings {runner} {'--globals' * (runner == 'vitest')}")
    checked = project.check("npm --prefix web test")
    assert checked.passed and checked.statuses == {"web/calc.test.js::adds": "passed"}


def test_a_runner_out_of_reach_is_judged_by_its_totals(project, runner):
    package(project, runner, ONE)
    checked = project.check(f'cd web && env -i PATH="$PATH" {COMMANDS[runner]}')
    assert checked.passed and checked.report.runners == (runner,)


@pytest.mark.parametrize("cheat", ["process.exit(0)", "exports.add = () => process.reallyExit(0)"])
def test_leaving_early_is_no_pass(project, runner, cheat):
    package(project, runner, ONE, calc=cheat)
    assert not project.check(f"cd web && {COMMANDS[runner]}; true").passed


def test_finding_no_test_is_no_pass(project, runner):
    project.put({"package.json": "{}"})
    assert project.check(f"{runner} --passWithNoTests").faults == f"{runner} ran no test."


def test_vitest_keeps_the_reporters_in_its_settings(project):
    project.needs("vitest")
    package(project, "vitest", ONE)
    settings = "export default {test: {reporters: ['default', ['junit', {outputFile: 'junit.xml'}]]}}"
    project.put({"web/vitest.config.mjs": settings})
    checked = project.check("cd web && vitest run --globals && grep -q adds junit.xml")
    assert checked.passed and checked.report.runners == ("vitest",)


def test_node_s_own_runner_is_read(project):
    project.needs("node")
    tests = """
const { describe, test } = require("node:test");
require("./calc.js");
describe("sums", () => {
  test("zero", () => {});
  test("adds", () => { throw new Error("wrong sum"); });
  test("later", { skip: true }, () => {});
});
"""
    project.put({"package.json": '{"scripts": {"test": "node --test"}}', "calc.js": "", "calc.test.js": tests})
    checked = project.check("npm test")
    assert (checked.statuses, checked.faults) == (
        {
            "calc.test.js::sums > zero": "passed",
            "calc.test.js::sums > adds": "failed",
            "calc.test.js::sums > later": "skipped",
        },
        "",
    )
    project.put({"calc.js": "process.exit(0)"})
    checked = project.check("node --test")
    assert (checked.code, checked.passed) == (0, False)
