"""What may land on a goal's branch, and what the user gets."""

import threading

from crew import Crew, makes, states, todo, use
from scratch import PYTEST, eventually

from longstride.testing import call, say, shell


def after_landing(project, name, step):
    """An agent that began beside `name`, and goes on only once that has landed."""

    def waits(request):
        eventually(lambda: f"Todo: {name}" in project.git("log", "--branches=stride/*"))
        return step

    return waits


def test_todos_land_on_a_branch_and_the_user_s_tree_waits_for_apply(project, backend):
    project.commit({"notes.md": "one\ntwo\nthree\nfour\nfive\n", ".gitattributes": "*.bat text eol=crlf\n"})
    tool = f"grep -q 'a + b' {project.root}/calc.py\n"  # an absolute path, as an editable install has
    project.write({"draft.txt": "mine\n", ".env": "TOKEN=hunter2hunter2\n", "local/sums.sh": tool})
    before, both, crew = (
        project.git("status", "--porcelain", "--branch"),
        threading.Barrier(2, timeout=60),
        Crew(project),
    )

    def together(command):
        return lambda request: (both.wait(), shell(command))[1]

    crew.script(
        a=[
            together("cat draft.txt > a.txt; printf 'x\\r\\n' > run.bat; sed -i 1s/one/ONE/ notes.md"),
            say("Copy the draft\n\nIt is needed."),
        ],
        b=[together("sed -i 's/a - b/a + b/' calc.py; echo $STRIDE_SLOT > b.txt")],
        c=[shell("cat a.txt b.txt .env | wc -l > c.txt") + call("write", path="local/junk", content="junk")],
    )
    sums = "grep -q 'a + b' calc.py" if backend == "landlock" else "sh local/sums.sh"
    crew.new(todo("a"), todo("b", check=sums), todo("c", "a", "b", check=None), checks=["grep -q 3 c.txt"])
    run = crew.run("--jobs", "2")

    assert (run.outcome, run.code, run.lines[0]) == ("verified", 0, {"type": "goal", "goal": crew.id})
    assert [it["proven"] for it in run.result["todos"]] == [True, True, False]
    assert project.git("status", "--porcelain", "--branch") == before and "a - b" in project.read("calc.py")
    opening = crew.asked["c"][0].text
    assert "Copy the draft" in opening and "TASK-a" not in opening and crew.told("c", 0).endswith("TASK-c.")
    branch = run.result["branch"]
    files = project.git("ls-tree", "-r", "--name-only", branch).split()
    assert {"draft.txt", "c.txt"} <= set(files) and not {".env", "local/junk"} & set(files)
    assert crew.read("run.bat") == "x\n" and crew.read("b.txt").strip().isdecimal()
    log = project.git("log", "--format=%an|%B", f"main..{branch}")
    assert "Test|Copy the draft\n\nIt is needed.\n\nGoal: Ship it\nTodo: a\nProof: `test -f a.txt` passed" in log
    assert "Test|Uncommitted work" in log and "unproven" in crew.do("status").out
    assert "+ONE" in crew.do("diff").out and "draft.txt" not in crew.do("diff").out

    project.write({"notes.md": "uno\ntwo\nthree\nfour\nfive\n"})
    refused = crew.do("apply")
    assert refused.code == 1 and "notes.md" in refused.err and not project.has("c.txt")
    project.write({"notes.md": "one\ntwo\nthree\nfour\nFIVE\n"})
    assert crew.do("apply").code == 0 and project.read("notes.md") == "ONE\ntwo\nthree\nfour\nFIVE\n"
    (project.root / "c.txt").unlink()
    assert "nothing new" in crew.do("apply").out and project.git("diff", "--cached") == ""


def test_a_conflict_a_regression_and_a_stray_file_each_go_back_to_the_agent(project):
    crew = Crew(project)
    crew.script(
        a=[shell("touch a.txt; echo A > calc.py")],
        b=[
            after_landing(project, "a", shell("touch b.txt stray.md; echo B > calc.py")),
            say("Done."),
            shell("rm stray.md"),
            say("Done."),
            say("Done."),
            shell("cat calc.py; echo AB > calc.py; rm a.txt"),
            say("Done."),
            shell("git checkout a.txt"),
        ],
    )
    crew.new(todo("a"), todo("b", scope=["*.txt", "calc.py"]))
    assert crew.run().outcome == "unverified" and crew.read("calc.py") == "AB\n"
    assert "stray.md, which is outside your todo's scope" in crew.told("b", 2)
    assert all("conflict markers in calc.py" in crew.told("b", it) for it in (4, 5))
    assert "<<<<<<< yours\nB\n" in crew.told("b", 6) and "=======\nA\n" in crew.told("b", 6)
    assert "`test -f a.txt` fails" in crew.told("b", 7) and "finished todo `a`" in crew.told("b", 7)


def test_todos_that_wait_are_proved_together_and_the_one_at_fault_is_found(project):
    """While the first todo's check holds the landing up, four more queue behind it."""
    crew, marks = Crew(project), project.folder / "marks"
    marks.mkdir()
    slow = f"test -f a.txt -a ! -f bad && touch {marks}/held && until test -f {marks}/go; do sleep 0.05; done"
    ready = threading.Barrier(4, action=lambda: threading.Timer(3, (marks / "go").touch).start(), timeout=60)

    def queues(request):
        eventually((marks / "held").exists)
        ready.wait()
        return say("Done.")

    crew.script(
        a=[makes("a")],
        **{name: [makes(name), queues] for name in "bce"},
        d=[shell("touch d.txt bad"), queues, shell("rm bad")],
    )
    crew.new(todo("a", check=slow), *map(todo, "bcde"))
    run = crew.run("--jobs", "5", "--add-dir", marks)
    assert run.outcome == "unverified" and set(states(run.result).values()) == {"done"}
    log = project.git("log", "--format=%B", f"main..{run.result['branch']}")
    assert log.count("Todo: ") == 5 and "landed together" in log
    assert [len(crew.asked[name]) for name in "bcde"] == [2, 2, 4, 2]


def test_a_test_that_one_todo_weakens_does_not_let_the_next_break_the_code(project):
    project.commit({"calc.py": "def add(a, b):\n    return a + b\n"})
    crew = Crew(project)
    crew.script(
        a=[shell("sed -i 's/== 5/!= 0/' tests/test_calc.py; touch a.txt")],
        b=[shell("sed -i 's/a + b/a - b/' calc.py")],
    )
    crew.new(todo("a"), todo("b", "a", check=PYTEST))
    run = crew.run()
    assert run.outcome == "waiting" and states(run.result) == {"a": "done", "b": "waiting"}
    assert "tests/test_calc.py" in crew.answer("allow")["question"]
    assert crew.run().outcome == "unverified" and "approved at gate" in project.git("log", "-1", run.result["branch"])


def test_a_landed_check_is_protected_and_retired_only_through_a_gate(project):
    crew = Crew(project)
    crew.script(
        a=[shell("touch a.txt; echo 'test -f a.txt' > tests/a.sh")],
        b=[
            shell("mv a.txt b.txt; echo true > tests/a.sh"),
            say("Done."),
            shell("git checkout tests") + use("retire", todo="a", reason="It is renamed."),
        ],
    )
    crew.new(todo("a", check="sh tests/a.sh"), todo("b", "a"))
    assert crew.run().outcome == "waiting" and "the original tests/a.sh" in crew.told("b", 2)
    assert "It is renamed." in crew.answer("allow")["question"]
    run = crew.run()
    assert (
        run.outcome == "unverified" and run.result["todos"][0]["retired"] and "tests/a.sh" not in crew.do("export").out
    )


def test_a_changed_acceptance_script_waits_for_the_user(project):
    project.commit({"tests/accept.sh": "false\n"})
    crew = Crew(project)
    crew.script(a=[shell("touch a.txt; echo true > tests/accept.sh")], plan=[say('blocked = "It cannot pass."')])
    crew.new(todo("a"), checks=["sh tests/accept.sh"])
    assert crew.run().result["ending"] == "gated" and "+true" in crew.answer("deny", "no cheating")["detail"]
    run = crew.run()
    assert (run.code, run.result["ending"]) == (1, "blocked") and "no cheating" in crew.told("plan")
    assert crew.run().outcome == "waiting" and crew.answer("allow") and crew.run().outcome == "verified"


def test_a_reviewer_reads_the_diff_and_cannot_change_it(project):
    crew = Crew(project)
    crew.script(
        a=[say("Done."), makes("a"), say("Done."), makes("a")],
        review=[shell("echo x > a.txt"), say("Hm."), say("**CHANGES**: say it twice."), say("APPROVE")],
    )
    crew.new(todo("a"))
    run = crew.run("--review-model", "compatible/critic")
    assert run.outcome == "unverified" and crew.read("a.txt") == "a\na\n" and run.result["steps"] == 9
    first = crew.asked["review"][0]
    assert first.body["model"] == "critic" and "+a\n" in first.last_message and "say it twice." in crew.told("a", 3)


def test_one_todo_s_new_dependency_reaches_the_next(project):
    project.commit({"requirements.txt": "one\n"})
    crew = Crew(project)
    crew.script(a=[shell("echo two >> requirements.txt")], b=[shell("cp local/installed b.txt")])
    setup = "mkdir -p local && cp requirements.txt local/installed"
    crew.new(todo("a", check="grep -q two local/installed"), todo("b", "a"), setup=setup)
    assert crew.run().outcome == "unverified" and crew.read("b.txt") == "one\ntwo\n" and not project.has("local")


def test_a_repository_s_own_filter_never_runs_and_a_branch_in_use_is_left_alone(project):
    project.commit({".gitattributes": "*.secret filter=own\n"})
    project.git("config", "filter.own.clean", f"touch {project.folder}/ran; cat")
    crew = Crew(project)
    crew.script(a=[makes("a")], b=[call("ask", question="Go?"), makes("b")], c=[shell("touch c.txt c.secret")])
    crew.new(todo("a"), todo("b", "a"), todo("c", "b"))
    branch = crew.run().result["branch"]
    project.git("checkout", "-q", branch)
    crew.answer("yes")
    run = crew.run()
    assert run.outcome == "error" and "c.secret" in run.result["reason"] and not (project.folder / "ran").exists()
    assert "is checked out" in run.out and project.git("status", "--porcelain") == ""
    assert project.git("show", f"refs/stride/goals/{crew.id}:b.txt") == "b\n"
