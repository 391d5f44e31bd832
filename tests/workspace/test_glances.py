"""A glance must give the tree that a scan of every file gives."""

import os
import random
import subprocess
import sys
import tracemalloc

import pytest

from longstride.workspace import snapshots as module
from longstride.workspace import trees
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Snapshots

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
FOLDERS = ["src", "src/deep", "src.d", "build", "logs", "empty", "node_modules", "nested", "new", "é x"]
FILES = ["a.py", "b.py", "a.log", "deep", "src", "git~1", "*", "caf\udce9", "line\nend"]
START = {".gitignore": "build/\n*.log\n", "a.py": "a", "src/a.py": "a", "src/deep/b.py": "b", "build/a.py": "built"}
WRITES = ["echo $RANDOM > $a", "echo more >> $a", ": > $a", "chmod +x $a", "rm $a", "mv $a $b", "cp -p $a $b"]
UPHEAVALS = [
    "ln -s $b $a",
    "mkdir -p $d",
    "mkdir -p $d/$e; echo $RANDOM > $d/$a",
    "mkdir -p $d/one; cp -r src $d/one/two; echo $RANDOM > $d/one/two/a.py",
    "mkdir -p $d/brief; echo a > $d/brief/a.py; rm -r $d/brief",
    "mkdir -p ../outside/$e; echo a > ../outside/$a; mv ../outside $d",
    "rm $a; mkdir -p $a; echo a > $a/a.py",
    "mkdir -p $d/many; for n in {1..60}; do echo $n > $d/many/$n; done",
    "rm -r $d",
    "mv $d $e",
    "rm -r $d; ln -s src $d",
    "git init -q $d",
    "echo 'new/' >> .gitignore",
    "echo '!*.log' > $d/.gitignore",
    "rm .gitignore",
    "rm $a; mkfifo $a.pipe",
    "for n in {1..30}; do echo $RANDOM > $d/$n; done",
]


def pair(project):
    made = []
    for name in ("quick", "whole"):
        (store := project.folder / name).mkdir()
        made.append(Snapshots(Place.find(project.root), store, store / "own"))
        made[-1].open()
    return made


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 3))))
def test_a_glance_agrees_with_a_scan(project, seed):
    project.commit(START)
    project.write({"logs/a.log": "only ignored", "node_modules/a.py": "a"})
    project.sh("mkdir empty; git init -q nested; echo a > nested/a.py")
    (quick, whole), dice, done = pair(project), random.Random(seed), []
    for _ in range(50):
        a, b = (os.path.join(dice.choice(["", *FOLDERS]), dice.choice(FILES)) for _ in "ab")
        names = {"a": a, "b": b, "d": dice.choice(FOLDERS), "e": dice.choice(FOLDERS)}
        command = dice.choice(WRITES if dice.random() < 0.8 else UPHEAVALS)
        script = ["bash", "-fc", f"IFS=; {command}"]
        subprocess.run(script, cwd=project.root, env=project.env | names, capture_output=True)
        also = [a] if dice.random() < 0.1 else []
        if dice.random() < 0.05:  # as after a crash
            quick = Snapshots(quick.place, project.folder / "quick", project.folder / "quick/own")
            quick.open()
        done.append((command, names, also))
        tree = quick.take(also) if dice.random() < 0.1 else quick.glance(also)
        assert quick.files(tree) == whole.files(expected := whole.take(also)), done
        assert tree == expected
    assert quick.take() == whole.take()


def test_a_glance_at_a_changed_file_scans_nothing(project, monkeypatch):
    quick, whole = pair(project)
    quick.glance()
    asked, git = [], module.git
    monkeypatch.setattr(module, "git", lambda *args, **how: asked.append(args[0]) or git(*args, **how))
    project.write({"tests/test_calc.py": "changed"})
    tree = quick.glance()
    assert (asked == []) == (sys.platform == "linux")
    assert tree == whole.take()


def test_a_new_folder_is_watched_without_a_scan(project, monkeypatch):
    quick, whole = pair(project)
    quick.glance()
    scans, take = [], quick.take
    monkeypatch.setattr(quick, "take", lambda also: scans.append(also) or take(also))
    for command in ("mkdir -p new/deep; echo 1 > new/deep/a.py", "echo 2 > new/deep/a.py", "echo 3 > new/b.py"):
        project.sh(command)
        assert quick.glance() == whole.take()
    assert (scans == []) == (sys.platform == "linux")


def test_a_file_that_comes_back_is_a_new_one(project):
    quick, whole = pair(project)
    for command in ("true", "echo 1 > data", "rm data", "truncate -s 11M data"):
        project.sh(command)
        assert quick.glance() == whole.take()
    assert quick.left_out == {"data"}


def test_a_write_through_an_ignored_hard_link_is_seen_by_the_next_scan(project):
    project.sh("mkdir local; ln calc.py local/other")
    quick, whole = pair(project)
    before = quick.glance()
    project.sh("echo more >> local/other")
    quick.glance()
    assert quick.take() == whole.take() != before


def test_steps_in_a_large_folder_do_not_each_keep_a_copy_of_its_listing(project):
    snapshots, _ = pair(project)
    empty = snapshots.store(b"")
    tree = first = snapshots.edited(EMPTY_TREE, {f"flat/{n}": empty for n in range(1000)})
    # Not all that is allocated: the interpreter's own tables are resized at any moment, by megabytes.
    held, ours = [], [tracemalloc.Filter(True, trees.__file__)]
    tracemalloc.start()
    try:
        for step in range(100):
            tree = snapshots.edited(tree, {"flat/0": snapshots.store(b"%d" % step)})
            if step in (24, 99):
                held.append(sum(it.size for it in tracemalloc.take_snapshot().filter_traces(ours).traces))
    finally:
        tracemalloc.stop()
    assert held[1] < held[0] * 2
    assert snapshots.edited(tree, {"flat/0": empty}) == first
    assert snapshots.edited(first, {"flat/0": snapshots.store(b"99")}) == tree  # from a tree that is long forgotten
