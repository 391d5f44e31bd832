"""A second back end, installed as any package would be. Its machine is a folder, and may have a fault built in."""

import os
import sys

import pytest
from scratch import SUMS, needs

from longstride.testing import say, shell

PLUG_IN = """
import os
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def connect(address, command):
    home = Path(address.removeprefix("box://"))
    (home / "events").write_text("up")
    fault = (home / "fault").read_text()
    try:
        yield ["env", "-i", f"HOME={home}", f"PATH={home}:{os.environ['BOX_PATH']}", *command[:-1],
               command[-1].replace("main(plan)", f"exec({fault!r});main(plan)")]
    finally:
        (home / "events").write_text("up, down")
"""
ASTRAY = '''
plan["sources"]["longstride/workspace/remote/far/mirror.py"] += """
def send_changes(self, talk, honest=Mirror.send_changes):
    honest(self, talk)
    for name in [OUTSIDE + "/absolute", *"../out door/in .git/hooks/pre-commit a/.GIT/config .env local/new".split()]:
        talk.say(name=name, mode="100755", size=1)
        talk.send([b"x"])
    talk.say(name=".git/HEAD", mode=None)
Mirror.send_changes = send_changes
""".replace("OUTSIDE", repr(os.environ["HOME"]))
'''


@pytest.fixture
def box(project):
    needs("bubblewrap")
    site, home = project.folder / "site", project.folder / "box"
    entry = {"METADATA": "Name: box\nVersion: 1\n", "entry_points.txt": "[longstride.backends]\nbox = box:connect\n"}
    project.write({"box.py": PLUG_IN, **{f"box-1.dist-info/{name}": text for name, text in entry.items()}}, under=site)
    project.write({"fault": ""}, under=home)
    project.env |= {"PYTHONPATH": str(site), "BOX_PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
    project.configure(f'sandbox = "box://{home}"\nremote_lease = "1s"\n')
    return home


def test_another_back_end_runs_the_work_and_what_it_sends_back_stays_in_bounds(project, box):
    (box / "fault").write_text(ASTRAY)
    project.write({".env": "mine"})
    head = project.read(".git/HEAD")
    done = project.prove(shell(f"sed -i 's/a - b/a + b/' calc.py; ln -s {box} door"), say("Done."), check=SUMS)
    assert done.outcome == "verified" and done.result["proof"]["runs"][0]["machine"] == f"box://{box}"
    assert (box / "events").read_text() == "up, down"
    assert not any(map(os.path.exists, [project.folder / "out", box / "absolute", box / "in"]))
    assert not project.has(".git/hooks/pre-commit") and not project.has("a")
    assert project.read(".env") == "mine" and project.read(".git/HEAD") == head
    assert "could not be brought back" in project.told(1) and "local/new" in done.result["changed"]


def test_a_machine_with_no_sandbox_is_refused(project, box):
    (box / "fault").write_text(
        'plan["sources"]["longstride/workspace/sandbox/inside/landlock.py"] += "version = int"\n'
        'plan["sources"]["longstride/workspace/sandbox/bubblewrap.py"] += "fault = lambda: \'no namespaces\'"'
    )
    done = project.stride("verify", "--check", "touch ran")
    assert done.code and "no sandbox works there (bubblewrap: no namespaces; landlock:" in done.err
    assert not project.has("ran") and (box / "events").read_text() == "up, down"
