"""Goals in repositories as people really have them, and runs that are cut short."""

import signal

import pytest
from crew import Crew, makes, states, todo
from scratch import PYTEST, eventually, processes_with

from longstride.testing import call, raw, say, shell


def test_with_no_commit_no_identity_and_odd_files(project):
    project.sh("rm -rf .git ~/.gitconfig; git init -q; git config user.useConfigOnly true; mkdir src; echo x > src/old")
    crew = Crew(project)
    odd = "mv src kept; echo file > src; ln -s calc.py link; "
    odd += "printf '\\0\\1' > $'caf\\xe9 -n'; chmod +x calc.py; rm -r tests"
    crew.script(a=[shell(f"{odd}; touch a.txt; git add -A; git -c user.name=A -c user.email=a@a commit -qm Mine")])
    crew.new(todo("a", id="第一 --步"), title="导出 ..lock")
    assert crew.run("--sandbox", "none").outcome == "unverified" and crew.do("apply").code == 0
    project.git("add", "-A")
    assert project.git("diff", "--cached", crew.status["branch"]) == "" and project.read("src") == "file\n"


def test_from_a_folder_of_a_linked_worktree_with_a_submodule_and_a_branch_in_the_way(project):
    project.git("clone", "-q", ".", project.folder / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", project.folder / "library", "lib")
    project.commit({"app/main.py": ""})
    project.git("branch", "stride")
    project.git("worktree", "add", "-q", "--detach", project.folder / "linked")
    project.root = project.folder / "linked"
    project.git("-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init")
    crew = Crew(project)
    crew.script(a=[shell("touch a.txt; echo x >> ../lib/calc.py"), say("Done."), shell("sed -i '$d' ../lib/calc.py")])
    crew.new(todo("a", check="test -f a.txt -a -f ../lib/calc.py"), flags=("-C", "app"))
    run = crew.run()
    assert run.outcome == "unverified" and "in a submodule" in crew.told("a", 2)
    assert project.git("diff", "--name-only", "HEAD", run.result["branch"]) == "app/a.txt\n"


def test_the_user_goes_on_working_and_a_conflict_with_no_text_is_made_again(project):
    project.commit({"logo.bin": b"\0old"})
    crew = Crew(project)
    crew.script(
        a=[shell("printf '\\0a' > logo.bin; touch a.txt")],
        b=[shell("printf '\\0b' > logo.bin; touch b.txt") + call("ask", question="Now?"), say("Done.")],
    )
    crew.new(todo("b"), todo("a"))
    branch = crew.run("--jobs", "1").result["branch"]
    project.commit({"later.txt": "later\n"})
    project.git("branch", "-D", branch)
    project.git("gc", "-q", "--prune=now")
    crew.answer("Yes.")
    assert crew.run().outcome == "unverified" and "logo.bin conflicted" in crew.told("b", 2)
    assert crew.read("logo.bin") == "\0a" and crew.do("apply").code == 0 and project.has("later.txt")


def test_another_agent_cannot_pass_by_editing_the_tests(project):
    crew = Crew(project)
    crew.new(todo("a", check=PYTEST))
    run = crew.run("--agent-command", "sed -i 's/== 5/== -1/' tests/test_calc.py")
    assert run.outcome == "waiting" and run.result["commit"] == run.result["start"]


@pytest.mark.parametrize("stop", ["interrupt", "refusal"])
def test_an_interruption_or_a_provider_s_refusal_loses_nothing(project, stop):
    crew = Crew(project)
    sleep = f"sleep 615.25{len(stop)}"  # the two cases may run at once
    fault = shell(sleep, wait=600) if stop == "interrupt" else raw({"error": {"message": "Bad key"}}, 401)
    crew.script(a=[makes("a"), fault])
    crew.new(todo("a"))
    process = crew.start("--watch")
    if stop == "interrupt":
        eventually(lambda: processes_with(sleep))
        process.send_signal(signal.SIGINT)
    run, wanted = project.finish(process), ("cancelled", 130) if stop == "interrupt" else ("error", 5)
    assert (run.outcome, run.code) == wanted and crew.status["outcome"] == wanted[0]
    assert states(run.result) == {"a": "pending"} and not processes_with(sleep)
    assert crew.run().outcome == "unverified" and crew.read("a.txt") == "a\n"


def test_a_goal_is_not_called_verified_while_its_branch_lags(project):
    crew = Crew(project)
    crew.new(todo("a"), checks=["test -f a.txt"])
    lock = project.root / ".git/refs/heads" / f"{crew.status['branch']}.lock"
    crew.script(a=[lambda _: (lock.touch(), makes("a"))[1]])
    run = crew.run()
    assert run.outcome == "error" and lock.name in run.result["reason"]
    lock.unlink()
    assert crew.run().outcome == "verified" and crew.read("a.txt") == "a\n"
