"""Another agent does the work. Here it is a few lines of shell; `benchmarks/agents.py` runs real ones."""

import asyncio
import os
import signal

import pytest
from scratch import SUMS, eventually, processes_with

from longstride.agent.observer import Observer
from longstride.agent.overseer import Halt, Overseer, Stop
from longstride.agent.sitting import Sitting
from longstride.home import Home
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.settings import Check, Settings
from longstride.testing import say
from longstride.workspace import slots
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Snapshots

MEND = "sed -i 's/a - b/a + b/' calc.py"
KEY = "sk-test-0123456789abcdef"


def work(project, command, *flags):
    return project.stride("run", "Make add add", "--json", "--agent-command", command, *flags)


def notices(run):
    return [line["text"] for line in run.lines if line["type"] == "notice"]


def test_a_false_claim_goes_back_to_it_and_its_work_can_be_shown_and_undone(project):
    project.env["OPENAI_API_KEY"] = KEY
    project.commit({"AGENTS.md": "It reads this by itself."})
    agent = f"""cat > ~/orders; echo "$OPENAI_API_KEY" > ~/key; echo Thinking >&2; (sleep 7701 &)
        if grep -q 'not done' ~/orders; then {MEND}; echo "Mended with $OPENAI_API_KEY"; else echo All pass; fi"""
    run = work(project, agent, "--check", SUMS, "--hidden-check", "grep -q + calc.py # unseen")
    assert (run.outcome, run.result["steps"], run.result["changed"]) == ("verified", 2, ["calc.py"])
    assert run.result["answer"] == "Mended with [secret:OPENAI_API_KEY]"
    assert set(run.result["usage"].values()) == {None} and not project.model.requests
    assert ["your own authority" in text for text in notices(run)] == [True]
    assert (project.home / "key").read_text().strip() == KEY and not processes_with("sleep 7701")

    orders = (project.home / "orders").read_text()
    places = [orders.index(part) for part in ("Never weaken", SUMS, "Make add add", "All pass", "not done")]
    assert places == sorted(places) and "unseen" not in orders and "by itself." not in orders
    shown = project.stride("show", run.result["session"]).out
    assert "Thinking" in shown and "All pass" in shown and KEY not in shown
    assert "+    return a + b" in project.stride("diff").out
    assert project.stride("undo").code == 0 and "a - b" in project.read("calc.py")


@pytest.mark.parametrize(
    ("agent", "flags", "outcome", "steps", "said"),
    [
        ("echo Log in first >&2; exit 3", ["--no-check"], "failed", 1, "Log in first"),
        (f"{MEND}; yes | head -c 3000000; exit 3", ["--check", SUMS], "verified", 1, "[… cut …]"),
        ("echo more >> notes", ["--check", SUMS], "failed", 10, "ran 10 times"),
        ("true", ["--check", SUMS, "--max-steps", "1"], "out_of_budget", 1, "--max-steps"),
        ("no-such-agent", ["--check", SUMS], "error", 1, "command not found"),
    ],
)
def test_how_it_ends(project, agent, flags, outcome, steps, said):
    result = work(project, agent, *flags).result
    told = f"{result['answer']} {result['reason']} {result['handoff']}"
    assert (result["outcome"], result["steps"]) == (outcome, steps) and said in told and len(told) < 10_000
    assert not project.model.requests


def test_the_time_ceiling_ends_it(project):
    assert "--max-time" in work(project, "sleep 7702", "--no-check", "--max-time", "1").result["reason"]
    assert not processes_with("sleep 7702")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_it_dies_with_the_run_and_is_started_again_on_what_it_left(project, number):
    agent = f"cat > ~/orders; if [ -e half ]; then {MEND}; else touch half; sleep 77$((number)); fi"
    project.env["number"] = str(number + 10)
    process = project.launch("run", "Make add add", "--agent-command", agent, "--check", SUMS)
    eventually(lambda: processes_with(f"sleep 77{number + 10}"))
    process.send_signal(number)
    process.wait()
    eventually(lambda: not processes_with(f"sleep 77{number + 10}"))
    run = project.resume("--message", "Keep it short")
    assert (run.outcome, run.result["changed"]) == ("verified", ["calc.py", "half"])
    assert all(part in (project.home / "orders").read_text() for part in ("interrupted", "Keep it short"))


def test_a_model_and_another_agent_can_take_over_from_each_other(project):
    reason = work(project, "false", "--check", SUMS).result["reason"]
    assert "3 times" in reason and "ended with exit 1" in reason
    project.model.script(say("So do I."))
    assert project.resume("--model", "compatible/scripted", "--max-steps", "4").outcome == "out_of_budget"
    assert len(project.model.requests) == 1
    assert project.resume("--agent-command", MEND, "--max-steps", "5").outcome == "verified"


def test_in_a_checkout_it_is_briefed_timed_and_watched_for_straying(project, monkeypatch):
    class Goal(Overseer):
        briefing = "# Goal\nShip the sums."

        def before_step(self, run):
            if run.session.steps == 2:
                raise Halt(Stop(Outcome.OUT_OF_BUDGET))
            self.longest_step = 600 if run.session.steps == 0 else 2

    said, observer, home, origin = [], Observer(), Home.find(project.env), Place.find(project.root)
    observer.notice = said.append
    monkeypatch.setattr(os, "environ", project.env | {"PYTHONPATH": f"{project.root}/src"})
    agent = f"""if [ -e ~/where ]; then cat > ~/orders; sleep 7703; fi
        echo "$PWD $PYTHONPATH" > ~/where; cd {project.root}; {MEND}"""
    settings = Settings(agent_command=agent, checks=(Check(SUMS),))
    snapshots = Snapshots(origin, home.project(project.root), home.session("user") / "index")
    snapshots.open()

    async def todo(place):
        with Journal(home) as journal:
            stream = Stream(new_id(), Kind.SESSION, str(place.root))
            async with Sitting(journal, stream, place, settings, observer, overseer=Goal()) as sitting:
                return await sitting.turn("Make add add"), sitting.session

    with slots.take(home, origin, "one", project.env) as slot:
        slot.fill(snapshots.take(), project.git("rev-parse", "HEAD").strip())
        result, session = asyncio.run(todo(slot.place))
    assert (result.outcome, result.changed, session.claimed.exit_code, session.tokens) == ("out_of_budget", [], None, 0)
    assert f"calc.py changed in {project.root}" in said[-1] and not processes_with("sleep 7703")
    checkout, orders = slot.place.root, (project.home / "orders").read_text()
    assert (project.home / "where").read_text() == f"{checkout} {checkout}/src\n"
    assert orders.startswith("# Goal\nShip the sums.") and f"{checkout}, is in a checkout" in orders
    assert "which is not yours: calc.py" in orders


def test_what_could_not_hold_is_refused_before_anything_runs(project):
    for flags in (["--max-tokens", "9"], ["--max-cost", "1"], ["--mode", "ask"], ["--model", "compatible/x"]):
        run = work(project, "touch ran", *flags)
        assert run.code == 2 and flags[0] in run.err
    assert work(project, " ").code == 2 and "`stride run TASK --agent" in project.stride("--agent-command", "x").err
    assert not project.has("ran") and project.stride("sessions", "--json").json == []


def test_a_project_names_an_agent_only_once_it_is_trusted(project):
    project.commit({".stride/config.toml": 'agent_command = "touch ran"\n'})
    project.run(say("Done."))
    assert any("not trusted to set agent_command" in text for text in notices(project.resume()))
    assert not project.has("ran") and project.stride("trust", "--yes").code == 0
    assert project.run().result["changed"] == ["ran"]


def test_an_installed_agent_is_offered_to_a_user_with_no_model(project):
    tools = project.home / "bin"
    project.write({"pi": '#!/bin/sh\necho "pi $*"\n'}, under=tools)
    project.sh(f"chmod +x {tools}/pi; ln -s $(command -v git bash) {tools}")
    project.env |= {"PATH": str(tools), "STRIDE_MODEL": "", "STRIDE_BASE_URL": ""}
    run = project.stride("run", "Work")
    assert run.code == 2 and "pass --agent pi," in run.err
    run = project.stride("run", "Work", "--agent", "codex")
    assert run.code == 2 and "no `codex` on PATH" in run.err
    run = project.stride("run", "Work", "--agent", "pi", "--no-check")
    assert (run.code, run.out) == (0, "pi --print\n")
