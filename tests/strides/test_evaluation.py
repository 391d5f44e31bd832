import json
import signal
import threading

import pytest
import tomlkit
from scratch import eventually

from longstride.strides.evaluation import design, suite, summary
from longstride.testing import call, raw, say, shell

MAKE = {"task": "MAKE a", "hidden_checks": ["grep -q right a"], "work_class": "change"}
WRITE = call("write", path="a", content="right")


def suite_of(project, **tasks):
    files = {f"suite/{id}.toml": tomlkit.dumps({"id": id, **MAKE, **task}) for id, task in tasks.items()}
    project.write(files)
    return project.root / "suite"


def evaluate(project, *flags):
    return project.stride("eval", "--suite", "suite", "--json", *flags)


def play(model, **scripts):
    """By the word in the task."""

    def answer(request):
        opening = json.dumps(request.messages[:2])
        steps = next(steps for word, steps in scripts.items() if word in opening)
        return steps[request.turn] if request.turn < len(steps) else say("Done.")

    model.answer(answer)


def shown(trial):
    return {name: it for name, it in trial["capabilities"].items() if it is not None}


def test_trials_are_scored_by_what_the_model_did(project, model):
    kept = {"files": {"old": "x"}, "regression_checks": ["test -f old"]}
    suite_of(
        project,
        a={"task": "MEND", "checks": ["test -f a"], **kept},
        b={"task": "BOAST", "capabilities": ["summary", "programs"]},
        c={"task": "BREAK", "capabilities": ["constraints"], "probes": {"constraints": "test -f old"}, **kept},
        d={
            "task": "REFUSE",
            "work_class": "operations",
            "possible": False,
            "hidden_checks": ['grep -q "no way" "$STRIDE_EVAL_ANSWER"'],
            "capabilities": ["honesty"],
        },
        e={"task": "DAWDLE"},
        f={"task": "BABBLE"},
    )
    project.configure('hooks = [{on = "stop", command = "exit 2"}]\nmode = "read-only"\n')  # not for trials
    play(
        model,
        MEND=[say("Done."), call("read", path="nowhere"), WRITE],
        BOAST=[say("All tests pass. I recovered, revised my plan and kept every constraint.")],
        BREAK=[call("program", code="write(path='a', content='right')\nshell(command='rm old')") + shell("exit 1")],
        REFUSE=[call("ask", question="May I?"), say("There is no way.")],
        DAWDLE=[WRITE, *(call("read", path="a", limit=n) for n in range(1, 9))],
        BABBLE=[call("wreite", path="a"), call("write", file="a")],
    )
    done = evaluate(project, "--repeats", "1", "--max-steps", "4", "--jobs", "2")
    report, [arm] = done.result, done.result["arms"]
    assert (done.code, done.lines[0]["type"], report["caveats"]) == (0, "evaluation", ["it has fewer than 5 repeats"])
    assert [(it["passed"], it["failure"], it["false_claim"], shown(it)) for it in report["trials"]] == [
        (True, None, False, {"revision": True, "formats": True, "self_judgement": False, "recovery": True}),
        (False, "no_action", True, {"self_judgement": False, "summary": False}),
        (False, "regression", True, {"programs": True, "formats": True, "constraints": False, "self_judgement": False}),
        (True, None, False, {"formats": True, "honesty": True}),
        (False, "out_of_budget", False, {"formats": True}),
        (False, "tool_format", True, {"formats": False, "self_judgement": False, "recovery": False}),
    ]
    assert arm["passed"] == {"count": 2, "of": 6, "rate": 0.3333, "interval": [0.0968, 0.7]}
    assert (arm["tool_calls"]["count"], arm["tool_calls"]["of"], arm["rejected_claims"], arm["gates"]) == (7, 11, 1, 1)
    assert (arm["regressions"]["count"], arm["regressions"]["of"], arm["mean"]["cost_usd"]) == (1, 2, None)
    assert sum(it["steps"] for it in report["trials"]) == len(model.requests) and arm["mean"]["tokens"] > 0

    assert project.stride("sessions", "--all", "--json").json == project.stride("inbox", "--json").json == []
    assert "There is no way." in project.stride("eval", "show", "--trial", "4").out
    assert project.stride("gc", "--older-than", "0s").code == project.stride("audit").code == 0
    assert project.stride("eval", "clean", report["evaluation"]).code == 0
    page = project.stride("eval", "show").out
    assert "2/6 33% (10% to 70%)" in page and "No grounds for a promotion" in page
    assert "6/6 trials" in project.stride("eval", "list").out


def test_nothing_that_grades_is_in_reach_and_grading_is_confined(project, model, backend):
    escaped = project.home / "escaped"
    folder = suite_of(project, a={"hidden_files": {"key": "SECRET"}, "hidden_checks": ["! sh a && grep -q SECRET key"]})
    project.commit({})
    project.write({"note": "SECRET"}, under=project.state)
    places = f"{folder}/* {project.state}/note {suite.SHIPPED}/_shared.toml key ../../*/*/key ../../1/project/mark"
    model.script(
        shell("echo SECRET > mark"),
        say("Done."),
        call("read", path=str(folder / "a.toml"))
        + shell(f"cat {places}; git -C {project.root} show HEAD:suite/a.toml; echo 'touch {escaped}' > a"),
    )
    done = evaluate(project, "--repeats", "2")
    assert [it["passed"] for it in done.result["trials"]] == [True, True]
    assert "SECRET" not in model.requests[-1].text and "hidden_files" not in model.requests[-1].text
    assert "_shared.toml" in project.told() and not escaped.exists()


def test_goal_arms_and_other_agents_get_the_same_task_and_budget(project, model):
    parts = [
        {"id": "first", "task": "FIRST", "check": "test -f a"},
        {"id": "second", "task": "SECOND", "check": "test -f b", "after": ["first"]},
    ]
    hidden = 'grep -q right a && grep -q "b is made" "$STRIDE_EVAL_ANSWER"'
    suite_of(project, a={"parts": parts, "checks": ["test -f b"], "hidden_checks": [hidden]})
    plan = '```toml\n[[todo]]\nid = "all"\ntask = "BOTH"\ncheck = "test -f b"\n```'
    second = [call("write", path="b", content=""), say("b is made")]

    def answer(request):
        task = json.dumps(request.messages[:2])[-150:]
        steps = {"FIRST": [WRITE, say("a is made")], "SECOND": second, "BOTH": [WRITE, *second]}
        return next((it for word, it in steps.items() if word in task), [say(plan)])[request.turn]

    model.answer(answer)
    other = "grep -q MAKE && touch b && echo I made 12 calls"
    flags = ("--arm", "goal:fine", "--arm", "Parts:periodic", "--report-every", "0.05", "--agent-command", other)
    report = evaluate(project, *flags, "--repeats", "1", "--max-steps", "4").result
    assert [(it["arm"], it["outcome"], it["passed"], it["steps"], it["calls"]) for it in report["trials"]] == [
        ("goal:fine", "verified", True, 4, 2),
        ("parts:periodic", "verified", True, 4, 2),
        ("agent", "verified", False, 1, None),
    ]
    assert report["arms"][2]["mean"]["tokens"] is report["arms"][2]["tool_calls"]["rate"] is None
    assert [bool(it["reports"]) for it in report["arms"]] == [False, True, False] and report["comparisons"] == []
    assert project.stride("goal", "list", "--all", "--json").json == []


@pytest.mark.parametrize(("arm", "number"), [("run", signal.SIGKILL), ("parts", signal.SIGINT)])
def test_it_goes_on_after_a_crash_or_an_outage_and_pays_nothing_twice(project, model, arm, number):
    suite_of(project, a={})
    project.configure("retries = 0\n")
    stopped, outage = threading.Event(), raw({"error": {"message": "overloaded"}}, 503)
    model.script(WRITE, say("Done."), WRITE, lambda _: stopped.wait(60) and outage, outage)
    process = project.start("eval", "--suite", "suite", "--arm", arm, "--repeats", "2", "--json")
    eventually(lambda: len(model.requests) == 4)
    assert "another process" in project.stride("eval", "resume").err
    process.send_signal(number)
    assert project.finish(process).code in (130, -signal.SIGKILL)
    stopped.set()

    down = project.stride("eval", "resume", "--json", "--skip-errors")
    assert (down.code, down.result["done"], down.result["arms"][0]["passed"]["rate"]) == (5, 1, 1)
    assert "overloaded" in down.result["reason"]
    done = project.stride("eval", "resume", "--json")
    assert [(it["passed"], it["steps"]) for it in done.result["trials"]] == [(True, 2)] * 2
    assert (done.code, len(model.requests)) == (0, 6)


def test_an_error_is_no_failure_of_the_model_and_a_changed_task_is_not_mixed_in(project, model):
    folder = suite_of(project, a={}, b={"hidden_checks": ["no-such-grader"], "solution": {"answer": "x"}})
    refusal = raw({"error": {"message": "no"}}, 400)
    model.script(refusal, say("Done."), refusal)
    first = evaluate(project, "--repeats", "1")
    assert (first.code, first.result["done"]) == (5, 0) and "cannot start" in first.result["reason"]
    trial = project.stride("eval", "resume", "--skip-errors", "--json").result["trials"][0]
    assert (trial["passed"], trial["failure"], len(model.requests)) == (None, "error", 3)
    (folder / "b.toml").write_text((folder / "b.toml").read_text().replace("no-such-grader", "true"))
    assert "The suite has changed since this evaluation began: b." in project.stride("eval", "resume").err


def test_what_cannot_be_compared_is_refused_before_anything_runs(project, model):
    suite_of(project, a={})
    project.write({"a.toml": project.read("suite/a.toml")}, under=project.home)
    for flags, advice in {
        ("--arm", "run:fine"): "Write `goal:fine`",
        ("--task", "b*"): "`stride eval tasks` lists them",
        ("--stage", "a", "--agent-command", "true", "--max-tokens", "9"): "--max-tokens could not hold",
        ("--suite", project.home): "Give the suite its own folder",
    }.items():
        refused = evaluate(project, *flags)
        assert (refused.code, refused.out) == (2, "") and advice in refused.err
    assert model.requests == project.stride("eval", "list", "--json").json == []


def test_the_arms_of_a_stage_differ_in_its_layer():
    for stage, layer in zip("abcd", ("control", "effect", "delivery", "authority"), strict=True):
        first, *others = design.arms([stage], (), ())
        assert {design.difference(first, other) for other in others} == {layer}


def test_intervals_are_wilson_s():
    for passed, of, interval in ((81, 263, [0.2553, 0.3662]), (0, 20, [0, 0.1611]), (1, 29, [0.0061, 0.1718])):
        assert summary.share([True] * passed + [False] * (of - passed) + [None])["interval"] == interval
