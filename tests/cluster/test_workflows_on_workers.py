from services import ON_SERVICES
from team import Team, together

from longstride.testing import call, say, shell

pytestmark = ON_SERVICES

SCRIPT = """
async def one(name):
    return await agent(name, checks=f"test -f {name}.txt", isolated=name != "A")

await pipeline(["A", "B", "C"], one)
tried = await attempt("D", checks="test -f D.txt")
await land(tried)
await agent("E", schema={"type": "integer"})
"""


def test_a_workflow_s_agents_work_elsewhere_under_one_budget_and_land_here(fleet, project):
    project.write({"flow.py": SCRIPT, "draft.md": "not committed\n"})
    fleet.worker("--jobs", "2"), fleet.worker("--jobs", "2")
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    team = Team(project, **{name: [shell(f"cp draft.md {name}.txt"), *[shell("ls")] * 2] for name in "ABC"})
    spent = project.stride("workflow", "run", "flow.py", *fleet.flags, "--max-steps", "7", "--json")
    assert spent.outcome == "out_of_budget" and spent.result["steps"] == len(project.model.requests) == 7

    clash = together(2, shell("cp draft.md B.txt; echo $RANDOM$RANDOM > C.txt"))
    settle = shell("echo both > C.txt")
    team.script(
        A=[shell("cp draft.md A.txt")],
        B=[clash, say("Done."), settle],
        C=[clash, say("Done."), settle],
        D=[shell("cat A.txt C.txt > D.txt")],
        E=[call("ask", question="Which number?"), say("seven"), say("7")],
    )
    waiting = project.stride("workflow", "resume", "--max-steps", "100", "--json")
    assert waiting.outcome == "waiting", waiting.result["reason"]
    assert project.read("D.txt") == "not committed\nboth\n"
    [gate] = project.stride("inbox", "--json").json
    assert gate["session"] == waiting.result["run"] and project.stride("answer", gate["id"], "7").code == 0
    done = project.stride("workflow", "resume", "--json")
    assert (done.outcome, done.result["value"]) == ("verified", 7)
    assert done.result["steps"] == len(project.model.requests)
    assert project.stride("undo").code == 0 and not project.has("A.txt") and project.has("draft.md")
