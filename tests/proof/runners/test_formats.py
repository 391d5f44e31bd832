"""Forms that the runners' own sources print, and that a run here would be slow to bring about."""

import pytest

from longstride.proof.runners import Recorder

SHOWN = """running 2 tests (shuffle seed: 17)
test talks ... ok
test adds ... FAILED

successes:

---- talks stdout ----
test ghost ... ok

successes:
    talks

failures:

failures:
    adds

test result: FAILED. 1 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s
"""
BENCHMARKED = """{root}
\x16=== RUN   TestAdd
\x16--- PASS: TestAdd (0.00s)
\x16=== NAME
\x16=== RUN   BenchmarkAdd
BenchmarkAdd
BenchmarkAdd-2 \t1000000000\t0.31 ns/op
\x16PASS

stride: exit 0
"""
RERUN = """<testsuite name="Calc" failures="1">
<testcase classname="Calc" name="flaky"><flakyFailure message="once"><stackTrace/></flakyFailure></testcase>
<testcase classname="Calc" name="adds"><failure message="always"/><rerunFailure message="again"/></testcase>
</testsuite>"""


@pytest.mark.parametrize(
    ("name", "text", "statuses"),
    [
        ("events/a.cargo", SHOWN, {"adds": "failed", "talks": "passed"}),
        ("events/a.go", BENCHMARKED, {".::TestAdd": "passed"}),
        ("junit.xml", RERUN, {"Calc::flaky": "passed", "Calc::adds": "failed"}),
    ],
    ids=["cargo --shuffle --show-output", "go -json -bench", "surefire with reruns"],
)
def test_each_result_is_read_with_no_fault(tmp_path, name, text, statuses):
    places = dict.fromkeys(("root", "cwd", "folder"), tmp_path)
    recorder = Recorder("true", **places, cache=tmp_path / "cache", environ={"HOME": str(tmp_path)})
    (tmp_path / name).write_text(text.format(root=tmp_path))
    report = recorder.report(tmp_path / "output", started=0)
    assert ({test.id: test.status.value for test in report.tests}, report.faults) == (statuses, ())
