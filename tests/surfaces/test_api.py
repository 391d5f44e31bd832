import asyncio
import os

import pytest
from scratch import FIX, processes_with

import longstride
from longstride.testing import shell


@pytest.fixture(autouse=True)
def environment(project, monkeypatch):
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)


def test_run_returns_the_result_and_prints_nothing(project, capfd):
    project.model.script(FIX)
    url = project.model.base_url
    result = longstride.run(
        "Fix it", checks=["grep -q + calc.py"], model="compatible/m", base_url=url, cwd=project.root
    )
    assert (result.outcome, result.changed, result.checks[0]["passed"]) == ("verified", ["calc.py"], True)
    assert capfd.readouterr() == ("", "")


def test_a_wrong_argument_raises(project):
    with pytest.raises(longstride.UsageError, match="the nearest is `checks`"):
        longstride.run("Fix it", check=["true"], cwd=project.root)


def test_async_runs_go_side_by_side_and_a_cancelled_one_ends_cleanly(project):
    project.model.answer(lambda request: shell("touch started; sleep 7801") if "Slow" in request.text else FIX)

    async def both():
        slow = asyncio.create_task(longstride.run_async("Slow", cwd=project.root))
        while not project.has("started"):
            await asyncio.sleep(0.01)
        quick = await longstride.run_async("Quick", cwd=project.root, max_steps=1)
        slow.cancel()
        with pytest.raises(asyncio.CancelledError):
            await slow
        return quick

    assert asyncio.run(both()).changed == ["calc.py"] and not processes_with("sleep 7801")
    assert [row["outcome"] for row in project.stride("sessions", "--json").json] == ["out_of_budget", "cancelled"]


def test_a_run_leaves_no_file_open(project):
    def once():
        project.model.script(FIX, shell("sleep 9 &"), shell("cat", wait=0))
        longstride.run("Fix it", checks=["true"], cwd=project.root)
        return sum("socket" not in os.path.realpath(path) for path in os.scandir("/proc/self/fd"))

    assert once() == once()
