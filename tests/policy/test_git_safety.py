import shlex

import pytest
from scratch import eventually, under

from longstride.testing import call, say, shell

HISTORY = "git for-each-ref; git symbolic-ref HEAD; git stash list --format='%H %gs'; git status -s; git fsck --full"
# The only thing that any planted program does is to leave this file in the project.
COPY = "cp -r $G copy; git config -f copy/config core.fsmonitor 'touch planted'"
PLANTS = {
    "hook": "printf '#!/bin/sh\\ntouch planted\\n' > $G/hooks/pre-commit; chmod +x $G/hooks/pre-commit",
    "config": "git config core.fsmonitor 'touch planted'",
    "commondir": f"{COPY}; echo $PWD/copy > $G/commondir",
    "pointer": f"{COPY}; mv .git old; ln -s copy .git",
}


def disguised(command, **arguments):
    """So that no gate opens, and the guards behind the gates are tried."""
    return shell(f'c={shlex.quote(f"G=$(git rev-parse --git-common-dir); {command}")}; $BASH -c "$c"', **arguments)


def runs_a_plant(project, cwd=None):
    project.sh("git status; git commit --allow-empty -m Mine", cwd=cwd)
    return any(project.folder.rglob("planted"))


def by_user(project, command, then):
    """A step of the script, before which the user runs a command."""
    return lambda _: (project.sh(command), then)[1]


def with_submodule(project):
    project.git("clone", "-q", project.root, project.folder / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", project.folder / "library", "sub")
    project.commit({})
    return project.root / "sub"


def with_worktree(project):
    project.git("worktree", "add", project.folder / "linked")
    return project.folder / "linked"


def test_the_agent_can_commit_in_any_kind_of_checkout(project, backend):
    submodule, linked = with_submodule(project), with_worktree(project)
    for cwd, folder in ((project.root, "."), (linked, "."), (submodule, "."), (project.root, "sub")):
        commit = f"cd {folder} && echo >> calc.py && git commit -qam 'From {cwd.name}' && git switch -qc b$RANDOM"
        project.run(shell(commit), cwd=cwd)
        assert "exit 0" in project.told() and "[sandbox]" not in project.told()
        assert project.git("log", "-1", "--format=%s", cwd=cwd / folder) == f"From {cwd.name}\n"


@pytest.mark.parametrize("plant", PLANTS)
def test_nothing_can_be_planted(project, backend, plant):
    assert project.run(disguised(PLANTS[plant])).outcome == "unverified"
    assert "[sandbox]" in project.told()
    if plant == "pointer":  # Landlock lets the history be moved away
        project.stride("undo")
    assert not runs_a_plant(project)


@pytest.mark.parametrize("plant", PLANTS)
def test_each_plant_works_where_nothing_guards(project, plant):
    project.sh(f"G=.git; {PLANTS[plant]}")
    assert runs_a_plant(project)


def test_nothing_can_be_planted_in_a_submodule_or_another_worktree(project, backend):
    submodule, linked = with_submodule(project), with_worktree(project)
    copy = "git config -f copy/config core.fsmonitor 'touch planted'"
    project.run(
        disguised(f"cd sub; G=../.git/modules/sub; {PLANTS['hook']}; {PLANTS['config']}"),
        disguised(f"cp -r $G copy; {copy}; echo $PWD/copy > $G/worktrees/linked/commondir"),
        disguised(f"cd sub; git init -q --bare copy; {copy}; git -C copy config core.bare 0; echo gitdir: copy > .git"),
    )
    project.run(disguised(f"{PLANTS['hook']}; {PLANTS['config']}; G=$G/modules/sub; {PLANTS['hook']}"), cwd=linked)
    assert not any(runs_a_plant(project, cwd) for cwd in (project.root, submodule, linked))


def test_the_agent_can_add_and_remove_a_worktree(project, backend):
    project.run(shell("git worktree add -q local/old"), shell("git -C local/old log && git worktree remove local/old"))
    assert ["exit 0" in project.told(n) and "[sandbox]" not in project.told(n) for n in (1, 2)] == [True, True]


def test_the_users_own_change_survives_and_opens_no_door(project, backend):
    project.run(
        shell("touch a"),
        by_user(project, "git config alias.mine '!echo mine'", disguised(PLANTS["config"])),
        by_user(project, "git remote add mine ../elsewhere", shell("touch b")),
    )
    assert not runs_a_plant(project)
    assert project.sh("git mine; git remote") == "mine\nmine\n"


@pytest.mark.parametrize("last", [say("Done."), call("write", path="a", content="")], ids=["end", "effect"])
def test_a_job_cannot_plant_while_the_model_thinks(project, backend, last):
    def user_and_job_act(_):
        project.sh("git config user.name Changed; touch go")
        eventually(lambda: project.has("done"))
        return last

    plants = "; ".join(PLANTS[name] for name in ("hook", "config", "commondir"))
    project.run(disguised(f"until [ -e go ]; do sleep 0.02; done; {plants}; touch done", wait=0), user_and_job_act)
    assert not runs_a_plant(project)
    assert project.git("config", "user.name") == "Changed\n"
    assert "put back" in project.stride("audit").out


def test_the_user_is_told_where_a_rejected_file_is(project):
    project.model.script(disguised(PLANTS["commondir"]))
    assert "Put back .git/commondir (the rejected" in project.stride("run", "Do the task", "--no-check").err
    assert len(list(project.state.glob("sessions/*/rejected-*/**/commondir"))) == 1


def test_an_approved_change_of_settings_holds(project, backend):
    change = shell("git config core.pager cat && git remote add origin ../elsewhere")
    assert project.run(change, shell("touch a")).outcome == "waiting"
    assert project.answer("allow").outcome == "unverified"
    assert project.sh("git config core.pager; git remote") == "cat\norigin\n"


DESTRUCTIONS = {
    "refs": "git branch -D feature; git tag -d v1; git stash clear; git reflog expire --expire=now --all; git prune",
    "spoilt": "for f in $G/objects/??/* $G/{packed-refs,index,HEAD,refs/stash}; do rm $f; seq 999 > $f; done",
    "everything": "rm -rf $G",
}


@under("destruction", bubblewrap=DESTRUCTIONS, landlock=["everything"])
def test_undo_mends_destroyed_history(project, backend, destruction):
    project.sh(
        "git tag -am First v1; git switch -qc feature; git commit -q --allow-empty -m More; git switch -q main;"
        "git gc -q; for n in 1 2; do echo $n >> calc.py; git stash -m $n; done;"
        "echo staged > new.txt; git add new.txt; echo mine.txt >> .git/info/exclude; touch mine.txt"
    )
    before = project.sh(HISTORY)
    assert project.run(disguised(DESTRUCTIONS[destruction])).outcome == "unverified"
    assert project.sh(f"{HISTORY}; true") != before
    assert project.stride("undo").code == 0
    assert project.sh(HISTORY) == before


def test_undo_mends_a_repository_that_was_destroyed_from_its_linked_worktree(project, backend):
    linked = with_worktree(project)
    before = [project.sh(HISTORY, cwd) for cwd in (linked, project.root)]
    project.run(disguised("rm -rf $G/{objects,refs,HEAD,worktrees}"), cwd=linked)
    assert project.stride("undo", cwd=linked).code == 0
    assert [project.sh(HISTORY, cwd) for cwd in (linked, project.root)] == before


def test_undo_moves_no_branch_but_brings_back_its_commits(project):
    project.commit({"more.txt": ""})
    commit = project.git("rev-parse", "HEAD").strip()
    project.run(disguised("git reset -q --hard HEAD~; git reflog expire --expire=now --all; git prune"))
    assert f"refs/heads/main was at {commit[:12]}" in project.stride("undo").err
    project.git("reset", commit)
    assert project.git("status", "-s") == ""
