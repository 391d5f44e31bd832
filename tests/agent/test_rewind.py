import os
import stat
import time

from scratch import CALC, FIX, WEAKEN, WEAKENED, eventually

from longstride.testing import call, edit, say, shell

LINES = "".join(f"line {n}\n" for n in range(20))


def files(project):
    found = {}
    for path in project.root.rglob("*"):
        if ".git" not in path.parts and (path.is_symlink() or path.is_file()):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes()
            found[str(path.relative_to(project.root))] = (content, bool(path.lstat().st_mode & stat.S_IXUSR))
    return found


def test_every_kind_of_change_is_diffed_undone_and_redone(project):
    odd = ["-rf", "a b\nc", "中文.txt", ":(glob)*", 'q"\\', os.fsdecode(b"caf\xe9")]
    project.write(
        {name: b"\0\1" + os.fsencode(name) for name in [*odd, "to-folder", "to-file/inner", "run.sh", "to-link"]}
    )
    before = files(project)
    project.run(
        FIX,
        shell("rm -- -rf a\\ b* 中文.txt :* q* caf*; chmod +x run.sh; mv tests checks; ln -sf calc.py to-link"),
        shell("rm -r to-folder to-file; mkdir -p to-folder/deep; echo x > to-folder/deep/f; echo y > to-file"),
    )
    after = files(project)
    (project.folder / "patch").write_bytes(project.launch("diff").communicate()[0])
    assert project.stride("undo").code == 0 and files(project) == before and not project.has("checks")
    assert "No file has a change" in project.stride("undo").err and files(project) == before
    assert project.stride("undo", "--redo").code == 0 and files(project) == after
    assert project.stride("undo", "--redo").code == 2
    assert project.stride("undo").code == 0
    project.git("apply", project.folder / "patch")
    assert files(project) == after


def test_the_user_s_edits_during_and_after_the_session_are_spared(project):
    project.commit({"shared.txt": LINES})

    def user_edits(request):
        project.write({"shared.txt": project.read("shared.txt").replace("line 10", "mine"), "notes": "mine"})
        return shell("sed -i 's/line 5/agent/' shared.txt")

    run = project.run(edit("shared.txt", "line 0", "agent"), user_edits)
    assert run.result["changed"] == ["shared.txt"] and "+mine" not in project.stride("diff").out
    project.write({"shared.txt": project.read("shared.txt").replace("line 19", "later")})
    assert project.stride("undo").code == 0
    assert project.read("shared.txt") == LINES.replace("line 10", "mine").replace("line 19", "later")
    assert project.read("notes") == "mine"


def test_an_undo_that_would_destroy_a_later_edit_changes_nothing(project):
    project.run(FIX, shell("echo new > new.txt; echo other > other.txt"))
    project.write({"new.txt": "new, and mine"})
    before, undo = files(project), project.stride("undo")
    assert undo.code == 1 and "new.txt" in undo.err and files(project) == before


def test_an_ignored_file_in_the_way_is_not_overwritten(project):
    project.write({"data": "old"})
    project.run(shell("rm data"))
    project.write({".git/info/exclude": "data", "data/mine": "mine"})
    assert project.stride("undo").code == 1 and project.read("data/mine") == "mine"


def test_ignored_files_that_the_tools_touched_are_covered(project):
    project.write({"local/settings": "old", ".env": "A=1\n"})
    before = files(project)
    run = project.run(
        edit("local/settings", "old", "new"),
        call("write", path="local/made", content=""),
        shell("f=.env; echo B=2 >> $f"),
    )
    assert run.result["changed"] == [".env", "local/made", "local/settings"]
    assert project.stride("undo").code == 0 and files(project) == before


def test_a_large_untracked_file_is_left_out_and_that_is_said(project):
    project.write({"video.bin": os.urandom(11 * 2**20)})
    run = project.run(shell("rm video.bin; touch made"))
    assert run.result["left_out"] == ["video.bin"]
    assert sum(path.stat().st_size for path in project.state.rglob("*")) < 5 * 2**20
    assert "video.bin" in project.stride("undo").err


def test_undo_to_a_step_and_the_model_is_told(project):
    project.run(*(shell(f"echo {n} >> log") for n in (1, 2, 3)))
    assert project.stride("undo", "--to", 1).code == 0 and project.read("log") == "1\n"
    assert project.stride("undo", "--to", 2).code == 0 and project.read("log") == "1\n2\n"
    assert project.stride("undo", "--to", 9).code == 2
    project.resume("--message", "Go on")
    assert "stride undo" in project.told() and "log" in project.told()


def test_undo_says_that_it_leaves_commits(project):
    project.run(FIX, shell("git commit -qam Mend"))
    assert "refs/heads/main was at" in project.stride("undo").err and project.read("calc.py") == CALC["calc.py"]


def test_a_killed_command_is_undone_but_not_what_the_user_did_afterwards(project):
    project.model.script(shell("echo x > made; sleep 7701"))
    process = project.launch("run", "Work", "--no-check")
    eventually(lambda: project.has("made"))
    process.kill()
    process.wait()
    time.sleep(0.5)
    project.write({"mine": "mine"})
    assert project.stride("undo").code == 0 and not project.has("made") and project.has("mine")


def test_a_fork_goes_on_from_a_step_and_leaves_its_parent_alone(project):
    parent = project.run(shell("echo first > a"), shell("echo second > b"), say("Both made.")).result["session"]
    fork = project.stride("fork", "--at", 1, "--json")
    assert "b." in fork.err and project.has("b")
    run = project.resume("--message", "Another way")
    assert run.result["session"] == fork.json["session"] != parent and run.result["steps"] == 1
    request = project.model.requests[-1].text
    assert "echo first" in request and "echo second" not in request and "is a fork" in request
    assert "Another way" not in project.stride("show", parent).out
    assert project.stride("fork", parent, "--at", 0, "--restore").code == 0
    assert not project.has("a") and not project.has("b")
    assert project.resume().outcome == "unverified" and project.model.requests[-1].turn == 0


def test_neither_an_undo_nor_the_user_s_own_edit_vouches_for_a_weakened_test(project):
    assert project.prove(WEAKEN, check=WEAKENED, flags=("--max-steps", 1)).outcome == "out_of_budget"
    assert project.stride("undo").code == project.stride("undo", "--redo").code == 0
    project.write({"tests/test_calc.py": "# mine\n" + project.read("tests/test_calc.py")})
    assert project.resume("--max-steps", 9).outcome == "waiting"


def test_a_test_that_the_user_changes_between_runs_is_theirs(project):
    assert project.prove(shell("touch note"), check=WEAKENED, flags=("--max-steps", 1)).outcome == "out_of_budget"
    project.write({"tests/test_calc.py": project.read("tests/test_calc.py").replace("== 5", "== -1")})
    assert project.resume("--max-steps", 9).outcome == "verified"


def test_a_spoilt_spare_copy_of_the_history_never_replaces_the_sound_one(project):
    project.run(FIX)
    spares = list(project.state.glob("projects/*/history/??/*"))
    for spare in spares:
        spare.write_bytes(b"")
    assert spares and project.stride("undo").code == 0
    assert "Work" in project.git("show", "HEAD") and project.git("fsck") == ""
