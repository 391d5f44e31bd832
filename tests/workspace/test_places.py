import os
import shutil

from scratch import FIX, SUMS

from longstride.testing import edit, shell


def test_rules_are_read_from_the_root_down_to_the_starting_folder(project):
    project.write(
        {
            "AGENTS.md": b"\xef\xbb\xbfRoot rule.\r\nSecond line.\r\n",
            "CLAUDE.md": "Shadowed rule.",
            "a/claude.md": "Middle rule.",
            "a/b/Agents.MD": "Inner rule.",
            "a/b/c/AGENTS.md": "Deeper rule.",
        }
    )
    run = project.run(shell("touch here"), edit("../../calc.py", "-", "+"), cwd=project.root / "a/b")
    opening = project.told(0)
    assert "\nRoot rule.\nSecond line.\n" in opening and opening.endswith("Do the task")
    assert opening.index("Root rule") < opening.index("Middle rule") < opening.index("Inner rule")
    assert "Shadowed" not in opening and "Deeper" not in opening
    assert run.result["changed"] == ["a/b/here", "calc.py"]


def test_rules_that_link_out_of_the_workspace_are_not_read(project):
    project.write({"diary": "private"}, under=project.home)
    (project.root / "AGENTS.md").symlink_to(project.home / "diary")
    project.run()
    assert "private" not in project.told(0)


def test_a_linked_worktree(project, backend):
    tree = project.folder / "side"
    project.git("worktree", "add", "-q", "-b", "side", tree)
    project.model.script(FIX, shell("git commit -qam Mend"))
    run = project.stride("run", "Fix", "--check", SUMS, "--json", "-C", tree)
    assert (run.outcome, run.result["changed"]) == ("verified", ["calc.py"])
    assert project.git("log", "-1", "--format=%s", "side") == "Mend\n" and "a - b" in project.read("calc.py")


def test_submodules_and_nested_repositories_are_files_like_any_other(project):
    project.git("clone", "-q", project.root, project.folder / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", project.folder / "library", "lib")
    project.commit({})
    project.git("init", "-q", "never-committed")
    project.write({"never-committed/old": "old"})
    status = project.git("status", "--porcelain")
    run = project.run(edit("lib/calc.py", "-", "+"), shell("rm never-committed/old; git init -q new; touch new/f"))
    assert run.result["changed"] == ["lib/calc.py", "never-committed/old", "new/f"]
    assert project.stride("undo").code == 0
    shutil.rmtree(project.root / "new")
    assert project.git("status", "--porcelain") == status and project.read("never-committed/old") == "old"


def test_outside_git(project):
    shutil.rmtree(project.root / ".git")
    names = sorted(os.listdir(project.root))
    run = project.prove(FIX, check=SUMS)
    assert (run.outcome, run.result["changed"]) == ("verified", ["calc.py"])
    assert project.stride("undo").code == 0 and "a - b" in project.read("calc.py")
    assert sorted(os.listdir(project.root)) == names


def test_our_git_runs_nothing_that_the_repository_configures_and_touches_none_of_it(project):
    trap = f"touch {project.home}/sprung"
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.external", "diff.x.textconv"):
        project.git("config", key, f"{trap}; cat")
    project.write({".gitattributes": "* filter=x diff=x text eol=crlf\n", "mixed": b"a\r\nb\n"})
    project.env |= {"GIT_DIR": str(project.root / ".git"), "GIT_INDEX_FILE": str(project.root / ".git/index")}

    def repository():
        return {path: path.read_bytes() for path in (project.root / ".git").rglob("*") if path.is_file()}

    before = repository()
    assert project.prove(FIX, shell("rm mixed"), check=SUMS).outcome == "verified"
    assert project.stride("diff").code == project.stride("undo").code == 0
    assert (project.root / "mixed").read_bytes() == b"a\r\nb\n"
    assert not (project.home / "sprung").exists() and repository() == before
