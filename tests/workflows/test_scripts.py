import threading

import pytest
from scratch import FIX, SUMS, WEAKEN, WEAKENED, eventually
from team import Team, after, events, setting

from longstride.testing import call, raw, say, shell


class Flow:
    def __init__(self, project, **scripts):
        self.project, self.team, self.file = project, Team(project, **scripts), project.folder / "flow.py"

    def run(self, text, *flags):
        self.file.write_text(text)
        return self.project.stride("workflow", "run", self.file, "--json", *flags)

    def resume(self, *flags, text=None):
        if text:
            self.file.write_text(text)
        return self.project.stride("workflow", "resume", "--json", *flags)

    def answer(self, text):
        [gate] = self.project.stride("inbox", "--json").json
        assert self.project.stride("answer", gate["id"], text).code == 0
        return self.resume()


def test_a_failed_item_loses_no_other_and_only_it_is_tried_again(project):
    wrong = [say("Seven."), say('{"n": "7"}'), say("[]"), say('{"n": NaN}')]
    flow = Flow(project, A=[say('Here:\n```json\n{"n": 1}\n```')], B=[raw({"error": "no"}, 400)], C=wrong)
    script = """
async def count(name):
    return (await agent(name, schema={"type": "object", "properties": {"n": {"type": "integer"}}}))["n"]
await pipeline(["A", "B", "C"], count)
"""
    result = flow.run(script).result
    assert (result["value"], sorted(it["item"] for it in result["failed"])) == ([1, None, None], ["B", "C"])
    assert "not JSON" in flow.team.told("C", 1) and "$.n: '7' is not of type 'integer'" in flow.team.told("C", 2)
    flow.team.script(B=[say('{"n": 2}')], C=[say('{"n": 3}')])
    result = flow.resume().result
    assert (result["value"], result["failed"], len(flow.team.asked["A"])) == ([1, 2, 3], [], 1)


def test_the_caps_hold_and_the_first_item_goes_ahead(project):
    lock, seen = threading.Lock(), {"now": 0, "most": 0}

    def answer(request):
        with lock:
            seen["now"] += 1
            seen["most"] = max(seen["most"], seen["now"])
        if len(project.model.requests) == 1:
            seen["alone"] = not threading.Event().wait(0.3) and len(project.model.requests) == 1
        else:
            eventually(lambda: seen["most"] >= 3)
        with lock:
            seen["now"] -= 1
        return say("ok")

    flow = Flow(project)
    project.model.answer(answer)
    script = "await pipeline(range(12), lambda n: agent(f'ITEM {n}'))"
    result = flow.run(script, "--jobs", 3, "--max-agents", 10).result
    assert (result["value"].count("ok"), len(project.model.requests), seen["most"], seen["alone"]) == (10, 10, 3, True)
    assert ["--max-agents" in it["error"] for it in result["failed"]] == [True, True]
    assert len({it.data.partition(b"ITEM")[0] for it in project.model.requests}) == 1
    assert flow.resume("--max-agents", 12).result["value"] == ["ok"] * 12 and len(project.model.requests) == 12


def test_a_question_waits_and_the_run_takes_the_same_way_again(project):
    flow = Flow(project, FIXER=[FIX], BAD=[raw({"error": "no"}, 400)])
    script = f"""
import random, time
before = await check({SUMS!r})
[bad] = await pipeline(["BAD"], agent)
await agent(f"FIXER {{random.random()}} {{time.time()}}")
[before["passed"], bad, await ask("Ship it?"), (await check({SUMS!r}))["passed"]]
"""
    assert flow.run(script, "--no-check").code == 3 and flow.resume().code == 3
    run = flow.answer("Yes, ship")
    assert (run.outcome, run.result["value"]) == ("unverified", [False, None, "Yes, ship", True])  # an item failed
    assert len(project.model.requests) == 3 and run.result["changed"] == ["calc.py"]
    assert project.stride("undo", run.result["run"]).code == 0 and project.git("status", "--porcelain") == ""


def test_isolated_agents_land_only_if_each_other_s_checks_still_pass(project):
    def once_landed(request):
        eventually(lambda: project.has("one"))
        return say("Done.")

    began = threading.Event()
    flow = Flow(
        project,
        ONE=[after(began, shell("touch one"))],
        TWO=[setting(began, shell("touch two spoiler")), once_landed, shell("rm spoiler")],
    )
    script = """
import asyncio
await asyncio.gather(
    agent("ONE", checks="test -f one && ! test -f spoiler", isolated=True),
    agent("TWO", checks=["test -f two"], isolated=True),
)
"""
    run = flow.run(script)
    assert "spoiler` fails" in flow.team.told("TWO", 2)
    assert (run.outcome, run.result["changed"]) == ("verified", ["one", "two"])
    assert flow.run("1", "--check", "test -f three").outcome == "failed"


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("await check('true')", "verified"),
        ("await check('true', proves=False)", "unverified"),
        ("await check('false')\nawait check('true')", "unverified"),
    ],
)
def test_a_script_s_checks_prove_it_only_if_all_of_them_pass(project, script, outcome):
    run = Flow(project).run(script)
    assert (run.outcome, run.result["value"]["passed"]) == (outcome, True)


def test_an_agent_s_check_vouches_neither_for_a_weakened_test_nor_for_what_it_broke(project):
    flow = Flow(project, CHEAT=[WEAKEN], MAKE=[shell("touch a")], BREAK=[shell("rm a")])
    run = flow.run("await agent('MAKE', checks='test -f a')\nawait agent('BREAK', checks='true')", "--no-check")
    assert run.outcome == "unverified" and "`test -f a` fails" in run.result["reason"]
    run = flow.run(f"await agent('CHEAT')\nawait agent('NEXT', checks={WEAKENED + ' # pytest'!r})", "--no-check")
    assert run.outcome == "waiting" and "tests/test_calc.py" in run.result["gates"][0]["question"]


def test_a_replay_gives_results_in_the_order_in_which_they_came(project):
    def once_b_asks(request):
        eventually(lambda: events(project, "gate_opened"))
        return say("<task>")

    flow = Flow(project, A=[once_b_asks])
    script = """
order = []
async def one(name):
    said = await agent(name)
    order.append(name)
    return [said, await ask("Deploy it?")]
[await pipeline(["FIRST", "A", "B"], lambda it: one(it) if len(it) == 1 else it), order]
"""
    for gate, text in zip(flow.run(script).result["gates"], ("for B", "for A"), strict=True):
        project.stride("answer", gate["id"], text)
    assert flow.resume().result["value"] == [["FIRST", ["<task>", "for A"], ["B is done.", "for B"]], ["B", "A"]]


def test_agents_that_overlap_in_place_can_be_undone(project):
    def once_begun(request):
        eventually(lambda: project.has("log"))
        return shell("echo b >> log")

    waits = "echo a >> log; until grep -q b log; do sleep 0.05; done; sleep 0.3; echo c >> log"
    flow = Flow(project, A=[shell(waits)], B=[once_begun])
    assert flow.run("await pipeline(['A', 'B'], agent)", "--no-check").result["changed"] == ["log"]
    assert project.stride("undo").code == 0 and not project.has("log")
    assert "was undone" in flow.resume().err


def test_agents_at_gates_do_not_hold_up_the_rest(project):
    flow = Flow(project, A=[call("ask", question="Which?")])
    run = flow.run("await pipeline(['A', 'B', 'C'], agent)", "--jobs", 1)
    assert (run.outcome, set(flow.team.asked)) == ("waiting", {"A", "B", "C"})


def test_a_crash_and_an_edit_keep_finished_work(project):
    flow = Flow(project, SLOW=[shell("touch began; sleep 7801")])
    flow.file.write_text("[await agent('QUICK'), await agent('SLOW')]")
    process = project.start("workflow", "run", flow.file, "--no-check")
    eventually(lambda: project.has("began"))
    process.kill()
    process.wait()
    assert flow.resume(text="await agent('QUICK')\n1 / 0").code == 1
    broken = flow.resume(text="await agent('QUICK'")
    assert broken.code == 2 and "Line 1" in broken.err
    run = flow.resume(text="agent('UNAWAITED')\n[await agent('QUICK'), await agent('SLOW')]")
    assert run.result["value"] == ["QUICK is done.", "SLOW is done."] and run.result["changed"] == ["began"]
    assert {who: len(it) for who, it in flow.team.asked.items()} == {"QUICK": 1, "SLOW": 2, "UNAWAITED": 1}
    assert events(project, "delegated") == events(project, "reported")


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ("[range(3)]", "must be JSON"),
        ("await agent('X', schema={'required': ['a'], '$ref': '#/required'})", "schema is wrong"),
        ("[agent('FORGOTTEN')]", "`await` missing"),
        ("'x' * 10**10", "256 MB"),
        ("open('calc.py').read()", "no files or shell"),
        ("await agent('X', schema={'$ref': 'http://127.0.0.1:1/schema'})", "into the schema itself"),
        ("await agent('X', checks=['true'] * 101)", "length <= 100"),
        ("_item_failed(b'x', 1, 'a', 'b')", "for `pipeline` alone"),
        ("await agent('X', isolated='yes')", "`agent` takes task"),
    ],
)
def test_a_bad_script_gets_a_clear_error(project, ending, told):
    run = Flow(project).run(f"phase('first')\n{ending}")
    assert run.code == 1 and told in run.result["reason"] and "workflow resume" in run.result["reason"]


def test_a_large_item_that_failed_is_not_kept_whole(project):
    run = Flow(project).run("await pipeline(['x' * 10**6, ['x' * 10**6], ['x']], lambda item: 1 / 0)")
    text, *others = (it["item"] for it in run.result["failed"])
    assert len(text) < 11_000 and others == ["a list", ["x"]]


def test_a_model_s_workflow_runs_once_the_user_approves_it(project):
    script = "found = await pipeline(args['names'], agent)\nfound + [await ask('More?')]\n"
    mended = script.replace("More", "Enough")

    def workflow(**arguments):
        return call("use", name="workflow", arguments=arguments)

    team = Team(
        project,
        TOP=[
            workflow(script="await ("),
            workflow(script=script + "1 / 0", args={"names": ["A", "B"]}),
            workflow(script=mended, resume="a1"),
        ],
    )
    run = team.run()
    [gate] = run.result["gates"]
    assert "SyntaxError" in team.told("TOP") and script in gate["detail"] and len(project.model.requests) == 2
    assert project.answer("allow").result["gates"][0]["question"] == "More?"
    assert project.answer("no").outcome == "waiting" and "Line 3" in team.told("TOP")
    project.answer("allow")
    run = project.answer("yes")
    assert '["A is done.", "B is done.", "yes"]' in team.told("TOP")
    assert (run.outcome, run.result["steps"], len(project.model.requests)) == ("unverified", 6, 6)
