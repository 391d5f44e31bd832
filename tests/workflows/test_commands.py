"""What a user sees of workflows, programs and agents on the command line."""

import threading

from scratch import FIX, eventually
from terminal import Terminal

from longstride.testing import call, say, shell

MANY = '''"""Count things."""
phase("count")
async def one(n):
    if n == 3:
        raise ValueError("no threes")
    return await agent(f"The same start.\\nITEM {n}")
counted = await pipeline(range(int(args["n"])), one)
phase("sum")
{"counted": len(counted), "sum": await agent("SUM")}
'''


def play(project, **scripts):
    """An agent takes the steps of the first name that the last line of its task has."""

    def answer(request):
        line = request.messages[1]["content"].splitlines()[-1]
        steps = next((steps for name, steps in scripts.items() if name in line), [])
        return steps[request.turn] if request.turn < len(steps) else say("Done.")

    project.model.answer(answer)


def test_a_workflow_is_saved_run_and_looked_at(project):
    project.write({"many.py": MANY, "broken.py": "await agent(\n"}, under=project.folder)
    workflow = lambda *args: project.stride("workflow", *args)  # noqa: E731
    broken = workflow("save", project.folder / "broken.py")
    assert broken.code == 2 and "SyntaxError" in broken.err and not project.has(".stride")
    assert workflow("save", project.folder / "many.py", "--name", "count").code == 0
    assert "--force" in workflow("save", project.folder / "many.py", "--name", "count").err
    assert workflow("show", "count").out == MANY
    assert "KEY=VALUE" in workflow("run", "count", "--arg", "n").err

    short = workflow("run", "count", "--arg", "n=5", "--max-steps", "2", "--json")
    run = short.result["run"]
    assert short.lines[0] == {"type": "run", "run": run} and (short.code, short.result["value"]) == (4, None)
    assert f"`stride workflow resume {run} --max-steps" in short.result["reason"]

    done = workflow("resume", "--arg", "n=70", "--max-steps", "100")
    assert done.json == {"counted": 70, "sum": "Done."} and len(project.model.requests) == 70
    assert "  3: ValueError: no threes" in done.err and "count  69 of 69 agents finished" in done.err
    assert "ITEM 4  finished" in done.err and done.err.count(" finished, 1 step") <= 60

    status = workflow("status", "--json").json
    assert (status["outcome"], status["agents"], status["failed"][0]["item"]) == ("unverified", 70, 3)
    assert [(it["name"], it["finished"]) for it in status["phases"]] == [("count", 69), ("sum", 1)]
    assert status["tokens"] == sum(it["tokens"] for it in status["phases"]) > 0
    listed = workflow("list").out
    assert all(word in listed for word in ("Count things.", "review ", run, "70 agents"))
    assert all(word in project.stride("show").out for word in ("Script count", "Phase sum", "a70 (implement), session"))


def test_a_run_is_watched_paused_asked_and_cancelled(project):
    project.write({"w.py": 'phase("look")\nawait agent("SLOW")\nawait ask("More?")'}, under=project.folder)
    release = threading.Event()
    play(project, SLOW=[lambda request: release.wait(60) and call("read", path="calc.py")])
    with Terminal(project, "workflow", "run", str(project.folder / "w.py")) as terminal:
        terminal.shows("look  0 of 1 agent finished", "a1 implement, 0 steps")
        eventually(lambda: project.model.requests)
        run = project.stride("workflow", "pause", "--json").json["run"]
        assert project.stride("workflow", "status", "--json").json["running"]
        release.set()
        assert terminal.ends() == 3 and "0 steps" not in terminal.text
        assert f"`stride workflow resume {run}` goes on" in terminal.text

    assert f"then `stride workflow resume {run}`" in project.stride("workflow", "resume").err
    assert f"run {run} in" in project.stride("inbox").out and "More?" in project.stride("workflow", "status").out
    assert project.stride("workflow", "cancel").code == 0 and project.stride("inbox", "--json").json == []
    assert project.stride("workflow", "pause").code == 2


def test_programs_and_agents_in_every_view(project):
    code = "# Look twice\nread(path='calc.py')\nshell(command='touch made')\nprint('seen')"
    play(
        project,
        PARENT=[call("program", code=code), call("agent", task="MIDDLE") + call("agent", task="ASKS")],
        MIDDLE=[call("agent", task="DEEP", role="explore")],
        DEEP=[call("read", path="calc.py")],
        ASKS=[shell("touch never")],
    )
    assert project.stride("run", "PARENT", "--no-check", "--mode", "ask").code == 3
    lines = (waiting := project.answer("allow")).lines
    [program] = [it["id"] for it in lines if it["type"] == "effect" and it["summary"].startswith("ran ")]
    assert [it["status"] for it in lines if it["type"] == "effect" and it.get("program") == program] == ["ok"]
    deep = [it for it in lines if it.get("agent") == "a1/a1"]
    assert [it.get("state", it["type"]) for it in deep] == ["asked", "reply", "effect", "reply", "finished"]

    assert "agent a2 (implement) of session" in project.stride("inbox").out
    [middle, asks] = project.stride("agents", "--json").json
    assert (middle["state"], asks["state"]) == ("finished", "waiting")
    assert {it["session"] for it in deep} == {middle["agents"][0]["session"]}
    assert "a1, a1/a1, a2" in project.stride("agents", "cancel", "a9").err
    assert project.stride("agents", "cancel", "a1").code == 2
    assert project.stride("agents", "cancel", "a2", waiting.result["session"]).code == 0
    assert project.stride("inbox", "--json").json == [] and "ASKS  cancelled" in project.stride("agents").out
    assert "a2  cancelled" in project.stride("resume").err and not project.has("never")
    shown = project.stride("show").out
    assert "      line 2, ok: read calc.py" in shown and f"a2 (implement), session {asks['session']}" in shown

    play(project, PARENT=[call("program", code=code), call("agent", task="MENDS")], MENDS=[FIX])
    progress = project.stride("run", "PARENT", "--no-check").err
    assert "✓ program Look twice (4 lines)  ran 1 read, 1 shell\n  ▸ a1 implement  MENDS\n    a1  ✓ read" in progress
    assert progress.count("✓ read") == 1 and "✓ a1  finished, changed calc.py" in progress


def test_a_banner_of_comments_does_not_hold_up_the_list(project):
    banner = f"{'#' * 100}\n# \n" * 20
    project.write({".stride/workflows/bare.py": f"{banner}1", ".stride/workflows/told.py": f'{banner}"""It tells."""'})
    listed = project.stride("workflow", "list").out
    assert "bare" in listed and "It tells." in listed
