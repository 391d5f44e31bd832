"""Plans, slices and tries: how a goal goes on when the first way does not work."""

from crew import Crew, makes, plan, states, todo, toml, use

from longstride.testing import call, say, shell


def test_a_sentence_becomes_a_plan_that_goes_on_from_fresh_evidence(project):
    crew, first = Crew(project), {"title": "Two files", "checks": ["test -f c.txt"], "more": "See what a holds."}
    crew.script(
        plan=[
            shell("touch planted"),
            plan(todo("a", "nowhere"), **first),
            plan(todo("a", check="true"), **first),
            plan(todo("a", task="TASK-x."), **first),
            shell("cat a.txt"),
            plan(todo("b", "a")),
            plan(todo("c")),
        ],
        **{name: [makes(name)] for name in "abc"},
    )
    made = crew.do("new", "Make some files")
    assert made.code == 0 and "check: test -f a.txt" in made.out and "acceptance: test -f c.txt" in made.out
    assert "`nowhere`, which does not exist" in crew.told("plan", 2)
    assert "pass before any work" in crew.told("plan", 3) and list(crew.asked) == ["plan"]

    project.write({"plan.toml": crew.do("export").out.replace("TASK-x", "TASK-a")}, under=project.folder)
    assert crew.do("edit", "--file", project.folder / "plan.toml").code == 0
    run = crew.run()
    assert (run.outcome, run.result["title"], run.result["changed"]) == (
        "verified",
        "Two files",
        ["a.txt", "b.txt", "c.txt"],
    )
    assert "See what a holds." in crew.told("plan", 4) and "\na" in crew.told("plan", 5)
    assert "`test -f c.txt` fails" in crew.told("plan", 6) and "Make some files" in crew.asked["c"][0].text


def test_in_ask_mode_no_command_of_a_plan_or_a_wake_up_runs_unasked(project):
    crew, marks = Crew(project), project.folder / "marks"
    marks.mkdir()
    crew.script(plan=[plan(todo("a", check=f"touch {marks}/check"))], a=[use("sleep", when=f"touch {marks}/when")])
    assert crew.do("new", "Do it", "--mode", "ask", "--add-dir", marks).code == 3
    assert f"will run `touch {marks}/check`" in crew.answer("allow")["question"]
    assert "/when" in crew.run().result["gates"][0]["question"] and not list(marks.iterdir())


def test_a_failed_todo_is_tried_afresh_then_split_and_the_user_s_check_is_not_lost(project):
    crew = Crew(project)
    crew.script(
        a=[
            shell("touch wrong.txt"),
            *[say("Done.")] * 3,
            say("Ruled out: wrong.txt."),
            use("replan", reason="Too large."),
        ],
        plan=[
            plan(todo("x"), drop=["a"]),
            plan(todo("x"), todo("b", "x"), drop=["a"]),
            plan(todo("x"), todo("y", "x", check="test -f a.txt"), todo("b", "y"), drop=["a"]),
        ],
        x=[makes("x")],
        y=[makes("a")],
        b=[makes("b")],
    )
    crew.new(todo("a"), todo("b", "a"))
    assert crew.run().result["ending"] == "gated"
    second = crew.asked["a"][-1]
    assert second.turn == 0 and "Ruled out: wrong.txt." in second.text and "Too large." in crew.told("plan", 0)
    assert "`b` comes after `a`" in crew.told("plan", 1) and "your todo a is dropped" in crew.answer("deny")["question"]
    run = crew.run()
    assert states(run.result) == {"a": "superseded", "b": "done", "x": "done", "y": "done"}
    assert run.result["changed"] == ["a.txt", "b.txt", "x.txt"]


def test_replans_are_bounded_and_a_new_acceptance_is_a_gate(project):
    crew = Crew(project)
    crew.script(plan=[plan(todo(name)) for name in "bcd"], **{name: [makes(name)] for name in "abcd"})
    crew.new(todo("a"), checks=["test -f never"])
    run = crew.run()
    assert (run.code, run.result["ending"], len(crew.asked["plan"])) == (1, "exhausted", 3)
    assert "`test -f never` fails" in crew.do("status").out.partition("Todos")[0]
    crew.script(plan=[plan(checks=["test -f d.txt"], max_steps=99)])
    assert crew.run().outcome == "waiting" and "`test -f never` → `test -f d.txt`" in crew.answer("allow")["question"]
    run = crew.run()
    assert (run.outcome, run.result["budget"]["max_steps"], len(crew.asked["plan"])) == ("verified", 99, 4)


def test_a_slice_ends_in_a_checkpoint_and_one_that_changed_nothing_ends_the_try(project):
    crew = Crew(project)
    crew.script(a=[shell("touch half"), *(shell(f"echo {n}") for n in range(3)), makes("a")])
    crew.new(todo("a"), slice_steps=2)
    run = crew.run()
    assert run.outcome == "unverified" and run.result["changed"] == ["a.txt"]
    assert "A checkpoint" in crew.told("a", 2) and "`test -f a.txt` fails" in crew.told("a", 2)
    assert crew.asked["a"][4].turn == 0 and "changed: half" in crew.asked["a"][4].text


def test_one_agent_closes_several_small_todos_and_each_check_still_counts(project):
    crew = Crew(project)
    crew.script(a=[makes("a") + use("also"), use("also", todo="b"), say("Done."), makes("b")], c=[makes("c")])
    crew.new(todo("a"), todo("b", "a"), todo("c", "b"))
    a, b, c = crew.run().result["todos"]
    assert "b: TASK-b." in crew.told("a", 1) and "c: " not in crew.told("a", 1) and "b.txt` fails" in crew.told("a", 3)
    assert a["commit"] == b["commit"] != c["commit"] and b["proven"] and "b" not in crew.asked


def test_redo_runs_a_todo_and_all_after_it_and_an_edit_takes_back_a_question(project):
    crew = Crew(project)
    crew.script(**{name: [makes(name)] for name in "abc"}, d=[call("ask", question="Why?")])
    crew.new(todo("a"), todo("b", "a"), todo("c"), todo("d"))
    assert crew.run().outcome == "waiting"
    project.write({"less.toml": toml(todo("a"), todo("b", "a"), title="Ship it")}, under=project.folder)
    assert crew.do("edit", "--file", project.folder / "less.toml").code == 0
    assert project.stride("inbox", "--json").json == [] and "nearest is `a`" in crew.do("redo", "aa").err
    assert "a, b" in crew.do("redo", "A", "--message", "Say it twice.").out
    crew.script(a=[makes("a")])
    assert states(crew.run().result) == {"a": "done", "b": "done", "c": "done", "d": "cancelled"}
    assert crew.read("a.txt") == "a\na\n" and "Say it twice." in crew.asked["a"][2].text
    assert [len(crew.asked[name]) for name in "abc"] == [4, 3, 2]


def test_another_agent_works_under_the_same_proof_and_can_plan(project):
    crew = Crew(project)
    crew.new(todo("a", check="grep -q TASK-a a.txt"), todo("b", "a"))
    run = crew.run("--agent-command", "test -f a.txt || cat > a.txt; echo All done")
    assert (run.code, states(run.result)) == (1, {"a": "done", "b": "failed"}) and "your own authority" in run.out
    assert "TASK-a." in crew.read("a.txt") and not project.has("a.txt") and crew.do("cancel").code == 0

    project.write({"plan.toml": toml(todo("c"), checks=["test -f c.txt"])}, under=project.folder)
    agent = f"grep -q 'You plan' && cat {project.folder}/plan.toml || touch c.txt"
    assert crew.do("new", "Make c", "--agent-command", agent).code == 0
    assert crew.run().outcome == "verified" and not project.model.requests


def test_what_cannot_work_is_refused_before_any_work(project):
    crew = Crew(project)
    assert 'goal new "…"' in crew.do("run").err
    (elsewhere := project.folder / "elsewhere").mkdir()
    outside = project.stride("goal", "new", "Do it", cwd=elsewhere)
    assert outside.code == 2 and "git init" in outside.err
    project.write({"wide.toml": toml(todo("a", check={"command": "true", "outside": True}))}, under=project.folder)
    assert "--trust" in crew.do("new", "--file", project.folder / "wide.toml").err

    crew.new(todo("a"), checks=["no-such-runner -q"])
    for flags, cause in (
        (("--max-cost", "5"), "No price"),
        (("--add-dir", "nowhere"), "not a folder"),
        ((), "no-such-runner"),
    ):
        refused = crew.do("run", *flags)
        assert refused.code == 2 and cause in refused.err
    crew.new(todo("a"), setup="echo broken; exit 3")
    assert "Several goals" in crew.do("run").err and "broken" in crew.do("run", crew.id[:6]).err
    assert len(crew.do("list", "--json").json) == 2 and not project.model.requests
