import os
import shutil
import time

import pytest
from scratch import FIX, eventually

from longstride.agent import retention
from longstride.home import Home, project_id
from longstride.journal import events as ev
from longstride.journal.goal_events import GoalCreated, Terms
from longstride.journal.records import Image, Outcome
from longstride.journal.store import Conflict, Journal, Kind, Stream, new_id
from longstride.memory import Memory, Scope
from longstride.settings import Settings
from longstride.testing import call, shell

DAY = 86400


@pytest.fixture
def journal(tmp_path):
    with Journal(Home(tmp_path / "state", tmp_path / "state/config.toml")) as opened:
        yield opened


def stored(journal, root, *events, days=40, ended=True, **started):
    """A session that was last used some days ago."""
    stream = Stream(new_id(), Kind.SESSION, str(root))
    opening = [ev.SessionStarted(str(root), str(root), "Task", "", "", **started), ev.RunStarted(Settings())]
    write(journal, stream, *opening, *events, *[ev.RunEnded(Outcome.UNVERIFIED)] * ended, days=days)
    (journal.home.session(stream.id) / "log").write_text("output")
    return stream


def write(journal, stream, *events, days=40):
    then = time.time() - days * DAY
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        journal.append(stream, events, after=None)


def old_blob(journal, content):
    name = journal.blobs.put(content)
    os.utime(journal.home.state / "blobs" / name[:2] / name[2:], (0, 0))
    return name


def blobs(journal):
    return {path.read_bytes() for path in journal.home.state.glob("blobs/*/*")}


def test_what_is_kept_can_still_be_undone_forked_and_audited(project):
    # More than 200 files go into one pack, which must then be rewritten.
    project.commit({f"many/{n}": str(n) for n in range(210)} | {"data": os.urandom(50_000)})
    old = project.run(shell("head -c 50000 /dev/urandom > data")).result["session"]
    project.write({"data": "small"})
    waiting = project.run(FIX, call("ask", question="Go on?")).result["session"]

    assert project.stride("gc", "--json").json["sessions"] == []
    planned = project.stride("gc", "--older-than", "0s", "--dry-run", "--json").json
    assert (project.state / "sessions" / old).is_dir()
    done = project.stride("gc", "--older-than", "0s", "--json").json

    assert done == planned | {"dry_run": False} and done["freed"]["snapshots"] > 100_000
    assert (done["sessions"], done["kept"]) == ([old], {waiting: "it has an open gate"})
    assert sum(path.stat().st_size for path in project.state.glob("projects/*/git/objects/*/*")) < 50_000
    assert not (project.state / "sessions" / old).exists() and project.stride("audit").code == 0
    assert "+    return a + b" in project.stride("diff").out and project.stride("fork").code == 0
    assert project.stride("undo", waiting).code == 0 and "a - b" in project.read("calc.py")
    assert "needs a unit" in project.stride("gc", "--older-than", "30").err


def test_a_running_session_loses_nothing(project):
    project.model.script(FIX, shell("touch began; until [ -e go ]; do sleep 0.02; done"))
    running = project.launch("run", "Do the task", "--json", "--no-check")
    eventually(lambda: project.has("began"))
    said = project.stride("gc", "--older-than", "0").out
    assert "it is running" in said and "in use" in said and "Freed 0 bytes" in said
    project.write({"go": ""})
    assert "calc.py" in project.finish(running).result["changed"]


def test_only_old_ended_sessions_go_with_their_mail_gates_notes_and_blobs(journal, tmp_path):
    shared, own = old_blob(journal, b"shared"), old_blob(journal, b"own")
    old = stored(journal, tmp_path, ev.UserSaid(f"{shared} {own}"))
    write(journal, Stream(f"mail-{old.id}", Kind.MAIL, old.root), ev.UserSaid("Hi"))
    answered = (ev.GateOpened(old.id, old.root, "Why?"), ev.GateAnswered("text"))
    write(journal, Stream(new_id(), Kind.GATE, old.root), *answered)
    notes = Memory(journal.home, tmp_path, old.id)
    notes.add("Of the session", Scope.SESSION)
    notes.add("Of the project")
    recent = stored(journal, tmp_path, days=1, images=(Image("image/png", shared),))
    crashed, mailed = stored(journal, tmp_path, ended=False), stored(journal, tmp_path)
    write(journal, box := Stream(f"mail-{mailed.id}", Kind.MAIL, old.root), ev.UserSaid("Hi"), days=0)
    write(journal, goal := Stream(new_id(), Kind.GOAL, old.root), GoalCreated(old.root, old.root, "branch", Terms()))
    todo = stored(journal, tmp_path / "checkout", goal=goal.id, origin=old.root)

    result = retention.collect(journal, 30 * DAY)

    assert result.sessions == [old.id] and set(result.kept) == {crashed.id, todo.id}
    assert set(journal.streams()) == {recent, crashed, mailed, box, goal, todo} and journal.breaks() == []
    assert blobs(journal) == {b"shared"} and [note.text for note in notes.notes()] == ["Of the project"]
    with pytest.raises(Conflict, match="just removed"):
        stored(journal, tmp_path, ev.Forked(old.id, 1))


def test_what_another_command_has_just_written_stays(journal):
    old_blob(journal, b"unused")
    old_blob(journal, b"used again")
    with Journal(journal.home) as other:
        other.blobs.put(b"used again")
        folder = other.home.session(new_id())
        os.utime(folder, (time.time() - 60,) * 2)
        retention.collect(journal, 0)
    assert blobs(journal) == {b"used again"} and folder.is_dir()


def test_a_workspace_that_is_gone_is_forgotten_even_after_a_kill(journal, tmp_path, monkeypatch):
    gone, moved = tmp_path / "gone", tmp_path / "moved"
    stored(journal, gone, ev.UserSaid(old_blob(journal, b"own")), ended=False)
    recent = stored(journal, moved, days=1)
    stores = {root: journal.home.state / "projects" / project_id(root) for root in (gone, moved)}
    for folder in (store / name for store in stores.values() for name in ("cache", "history")):
        folder.mkdir(parents=True)
    for folder in journal.home.state.glob("sessions/*"):
        os.utime(folder, (0, 0))
    for step in ((os, "rename"), (shutil, "rmtree")):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(*step, lambda *_, **__: 1 / 0)
            retention.collect(journal, 30 * DAY)
        assert journal.streams() == [recent] and journal.breaks() == []
        time.sleep(0.06)

    retention.collect(journal, 30 * DAY)

    assert os.listdir(journal.home.state / "sessions") == [recent.id] and not blobs(journal)
    assert not stores[gone].exists() and os.listdir(stores[moved]) == ["history"]
    assert not (journal.home.state / "trash").exists()
