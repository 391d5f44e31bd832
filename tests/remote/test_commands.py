import os
import threading

import pytest
from remote.sshd import ADDRESS
from scratch import FIX, SUMS, eventually, processes_with

from longstride.testing import call, edit, say, shell

pytestmark = pytest.mark.real
THERE = ("--sandbox", ADDRESS)
ODD = "odd \n'\"-é\udcff"


def test_files_go_both_ways_and_undo_takes_back_what_came(project, far):
    project.commit({"gone.txt": "x", "tool": "#!/bin/sh\necho tool ran\n", "was-file": "x", "same.txt": "same"})
    large = os.urandom(2**20) * 11
    project.write({ODD: "odd", "large.bin": large, ".env": "TOKEN=hunter2hunter2x9\n", "local/mine": "x"})
    project.sh("ln -s calc.py link")
    seen = []
    changes = (
        "rm gone.txt was-file link; mkdir was-file local; echo in > was-file/now; chmod +x tool; ln -s /etc link; "
        "cat odd* > copy-of-odd; cp large.bin large2.bin; echo far > local/far; mkfifo pipe; printf x > $'new\\n\\xff'"
    )

    def note(request):
        seen.append((far.mirror / "same.txt").stat().st_ctime_ns)
        return edit("calc.py", "a - b", "a + b")

    done = project.run(
        shell(f"echo ~; pwd; ls -A; readlink link; cat {project.root}/same.txt; ls {project.state}"),
        call("read", path="calc.py") + shell(changes),
        note,
        shell("./tool && git status --short calc.py && sed -n 2p calc.py && git commit -qam There"),
        shell("git commit -qm Here calc.py && git log --format=%s | head -1"),
        shell("git log --format=%s | xargs echo only"),
        say("Done."),
        flags=THERE,
    )
    first = project.told(1)
    assert f"{far.home}\n{project.root}\n" in first and "calc.py\nsame" in first and "No such file" in first
    assert ".env" not in first and "local" not in first
    assert "tool ran\n M calc.py\n    return a + b" in project.told(4) and "read-only copy" in project.told(4)
    assert "Here" in project.told(5) and project.git("log", "-1", "--format=%s") == "Here\n"
    assert "only Here" in project.told(6) and "Work" not in project.told(6)
    assert project.read("copy-of-odd") == "odd" and (project.root / "large2.bin").read_bytes() == large
    assert project.read("was-file/now") == "in\n" and os.readlink(project.root / "link") == "/etc"
    assert project.read("new\n\udcff") == "x" and os.access(project.root / "tool", os.X_OK)
    assert not any(map(project.has, ["gone.txt", "local/far", "pipe"])) and project.read("local/mine") == "x"
    assert "was-file/now" in done.result["changed"] and "+in" in project.stride("diff").out

    assert project.stride("undo").code == 0
    assert project.read("was-file") == project.read("gone.txt") == "x" and not project.has("copy-of-odd")
    project.model.script(shell("cat local/far was-file; ls copy-of-odd"), say("Done."))
    project.resume("--message", "Look")
    assert "far\nxls: cannot access" in project.told()
    assert seen == [(far.mirror / "same.txt").stat().st_ctime_ns]
