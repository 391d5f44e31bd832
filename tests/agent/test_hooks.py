import asyncio
import json

from scratch import FIX, SUMS, needs, processes_with

from longstride.agent import hooks
from longstride.home import Home
from longstride.journal.store import Journal
from longstride.testing import call, edit, say, shell
from longstride.workspace.place import Place


def table(on, command, **more):
    return "[[hooks]]\n" + "".join(
        f"{k} = {json.dumps(it)}\n" for k, it in {"on": on, "command": command, **more}.items()
    )


def logged(project):
    return [json.loads(line) for line in (project.folder / "log").read_text().splitlines()]


def test_hooks_see_each_call_and_exit_2_blocks_it_and_broken_ones_are_passed_over(project):
    project.configure(
        table("before_tool", "cat >> ../log")
        + table("before-tool", "grep -q 'rm ' && { echo 'No deleting.' >&2; exit 2; }; exit 0", tools="Shell|Bash")
        + table("before_tool", "no-such-program", tools="read")
        + table("after_tool", f"setsid bash -c 'sleep 600; : {project.root}' & sleep 600", tools="edit", timeout=0.3)
        + table("after_tool", "cat >> ../log; echo 'Too long.' >&2; exit 2", tools=["write"])
        + table("gate", "cat >> ../log; echo allow; echo 'Not on Fridays.' >&2; exit 2")
        + table("stop", "cat >> ../log")
    )

    def hung_hook_is_gone(_):
        return call("write", path="$(touch pwned).txt", content=f"{processes_with(f'600; : {project.root}')}")

    run = project.run(
        call("use", name="SHELL", arguments={"command": "rm calc.py"}),
        call("read", path="calc.py") + call("read", path=".gitignore"),
        edit("calc.py", "a - b", "a + b"),
        hung_hook_is_gone,
        shell("touch escaped", outside="why not"),
        say("Finished."),
    )
    assert project.told(1) == "[not run] The user's hook blocked this.\nNo deleting."
    assert "a + b" in project.read("calc.py") and project.read("$(touch pwned).txt") == "[]"
    assert (run.out + run.err).count("failed with exit 127") == 1 and "was ended after 0.3 s" in run.out + run.err
    assert project.told(4).startswith("[ok]") and "Too long." in project.told(4)
    assert "Not on Fridays." in project.told(5) and not project.has("escaped") and run.outcome == "unverified"
    assert "no tool is called `bash`" in run.out + run.err
    log = logged(project)
    moments = [f"{it['event']} {it.get('tool_name', '')}".strip() for it in log]
    before = [f"before_tool {tool}" for tool in ("shell", "read", "read", "edit", "write")]
    assert moments == [*before, "after_tool write", "before_tool shell", "gate", "stop"]
    assert log[0]["tool_input"]["command"] == "rm calc.py" and log[0]["session_id"] == run.result["session"]
    assert log[1]["tool_input"]["file_path"] == str(project.root / "calc.py")
    assert log[5]["tool_response"]["status"] == "ok" and "touch escaped" in log[7]["question"]
    assert (log[8]["outcome"], log[8]["answer"]) == ("unverified", "Finished.")


def test_a_formatter_breaks_neither_the_next_write_nor_the_proof_nor_undo(project):
    needs("bubblewrap")
    formatter = """sed -i 's/a+b/a + b/' "$STRIDE_FILE"; grep -q tool_response || exit 2; touch "$HOME/out" || true"""
    project.configure(table("after_tool", formatter, tools="edit|write", sandboxed=True))
    run = project.prove(
        call("read", path="calc.py") + edit("calc.py", "a - b", "a+b"),
        call("write", path="calc.py", content="def add(a, b):\n    return a+b  # whole\n"),
        check=SUMS,
    )
    assert "-    return a+b\n+    return a + b" in project.told(1) and project.told(2).startswith("[ok] replaced")
    assert run.outcome == "verified" and "a + b  # whole" in project.read("calc.py")
    assert not (project.home / "out").exists()
    assert project.stride("undo").code == 0 and project.git("status", "--porcelain") == ""


def test_a_stop_hook_sends_the_work_back_but_not_for_ever(project):
    project.configure(table("stop", "cat >> ../log; echo 'Update the changelog.' >&2; exit 2"))
    run = project.run()
    assert "Update the changelog." in project.told(1)
    assert run.outcome == "failed" and "stop hook" in run.result["reason"]
    seen = [(it["outcome"], it.get("stop_hook_active")) for it in logged(project)]
    assert seen == [("unverified", False), *[("unverified", True)] * hooks.MOST_BLOCKS, ("failed", None)]


def test_what_a_stop_hook_changes_is_proved_too(project):
    project.configure(table("stop", "sed -i 's/a + b/a * b/' calc.py"))
    run = project.prove(FIX, say("Fixed."), check=SUMS, flags=["--max-steps", "2"])
    assert run.outcome == "out_of_budget" and not run.result["checks"][0]["passed"]


def test_a_projects_hooks_need_trust_and_so_does_a_script_that_the_agent_has_edited(project):
    project.configure(table("stop", "echo user >> ../ran"))
    guard = table("before_tool", 'sh "$CLAUDE_PROJECT_DIR"/guard.sh', tools="shell")
    project.commit({".stride/config.toml": guard, "guard.sh": "echo guard >> ../ran\n"})
    assert "not trusted to set hooks" in (run := project.run(shell("true"))).out + run.err
    shown = project.stride("trust", "--yes").out
    assert 'before_tool: sh "$CLAUDE_PROJECT_DIR"/guard.sh' in shown and "\n  guard.sh" in shown
    run = project.run(shell("echo 'echo planted >> ../ran' > guard.sh"), shell("touch next"))
    assert run.outcome == "waiting" and "guard.sh" in run.result["gates"][0]["question"]
    assert "echo planted" in run.result["gates"][0]["detail"]
    assert project.answer("deny").code == 0 and "has not approved" in project.told() and not project.has("next")
    assert (project.folder / "ran").read_text().split() == ["user", "guard", "user"]


def test_hooks_can_be_told_of_something_outside_a_session(project):
    project.configure(table("stop", "cat >> ../log; exit 2") + table("stop", "exit 7") + table("gate", "exit 8"))
    with Journal(Home.find(project.env)) as journal:
        where = {"journal": journal, "place": Place.find(project.root), "environ": project.env}
        [notice] = asyncio.run(hooks.notify("stop", {"goal": "g1"}, **where))
    assert "exit 7" in notice and logged(project) == [{"event": "stop", "cwd": str(project.root), "goal": "g1"}]
