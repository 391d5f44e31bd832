"""What holds of a journal on either database."""

import asyncio
import os
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from scratch import eventually
from services import ON_SERVICES, services  # noqa: F401

from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal import migrations
from longstride.journal.events import Forked, SessionStarted, UserSaid
from longstride.journal.goal_events import Paused, Resumed
from longstride.journal.store import Conflict, Journal, Kind, Stream

STREAM = Stream("abc", Kind.SESSION, "/project")
TEXTS = ["one", "二\u2028", "three\0 '; -- \\ %s %(1)s ?1 $1"]


@pytest.fixture
def embedded(tmp_path):
    return Home.find({"STRIDE_HOME": str(tmp_path / "state")})


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=ON_SERVICES)])
def home(request, embedded):
    if request.param == "sqlite":
        return embedded
    return replace(embedded, journal_url=request.getfixturevalue("services").journal()["STRIDE_JOURNAL"])


@pytest.fixture
def journal(home):
    with Journal(home) as opened:
        opened.append(STREAM, list(map(UserSaid, TEXTS)), after=0)
        yield opened


def elsewhere(home, script, *args):
    """Another process, which is on another machine if the journal allows."""
    state = home.state.with_name("other") if home.journal_url else home.state
    opening = (
        "import os, sys\n"
        "from longstride.home import Home\n"
        "from longstride.journal.events import UserSaid\n"
        "from longstride.journal.store import *\n"
        "journal = Journal(Home.find(os.environ))\n"
    )
    env = {"STRIDE_HOME": str(state), "STRIDE_JOURNAL": home.journal_url}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", opening + script, *args], env=env, text=True, **pipes)


def test_what_is_stored_comes_back_exactly(journal, home, monkeypatch):
    roots = ["/a\0b", "/caf\udce9", "/\ud800\\n", "\\x", "/it's 100%\n二", "/" + os.urandom(2000).hex()]
    for number, root in enumerate(roots):
        journal.append(Stream(f"odd{number}", Kind.GATE, root), [UserSaid("")], after=0)
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: 1798288530.0000002)
        journal.append(STREAM, [UserSaid(str(it)) for it in range(450)], after=3)
    with pytest.raises(UnicodeEncodeError):
        journal.append(STREAM, [UserSaid("fine"), UserSaid("\udce9")], after=453)

    with Journal(home) as again:
        assert [event.text for _, event in again.read("abc")[:3]] == TEXTS
        assert list(again.scan("abc")) == again.read("abc")
        assert again.read("abc", UserSaid, after=452) == [again.last("abc")] == [(1798288530.0000002, UserSaid("449"))]
        assert [it.root for it in again.streams(Kind.GATE)] == roots[::-1]
        assert [it.id for root in roots for it in again.streams(root=Path(root))] == [f"odd{it}" for it in range(6)]
        assert [again.streams(prefix=it) for it in ("ab", "a%", "A", "\0", "\udce9")] == [[STREAM], [], [], [], []]
        assert (again.read("\0"), again.last("abc", Forked), again.breaks()) == ([], None, [])


def test_goals_and_their_sessions_are_found(journal):
    for id, goal in [("own", None), ("todo", "g1")]:
        started = SessionStarted("/", "/", 'a\0,"goal":"fake"', "", "", goal=goal)
        journal.append(Stream(id, Kind.SESSION, "/other"), [started], after=0)
    assert journal.sessions_by_goal(Path("/other")) == {"g1": ["todo"], None: ["own"]}
    journal.append(Stream("g1", Kind.GOAL, "/other"), [Paused(), Resumed(), Paused(), Resumed()], after=0)
    assert [seq for seq, _, _ in journal.read_goal("g1", sparing=Paused)] == [2, 3, 4]
    assert [seq for seq, _, _ in journal.read_goal("g1", after=2)] == [3, 4]
    assert [it for _, it in journal.read_as("g1", msgspec.json.Decoder(Resumed), after=3)] == [Resumed()]


def test_stale_writers_and_removers_are_fenced_out_and_change_nothing(journal):
    for after in (0, 2, 4):
        with pytest.raises(Conflict):
            journal.append(STREAM, [UserSaid("late"), UserSaid("later")], after=after)
    journal.append(other := STREAM._replace(id="other"), [UserSaid("a" * 64)], after=0)
    seen = journal.updated()
    journal.append(other, [], after=1)
    with pytest.raises(Conflict):
        journal.remove(seen, dry_run=False)
    journal._db.remove({stream.id: at for stream, at in seen.items()})  # as if overtaken at the last moment
    assert (len(journal.read("abc")), journal.hashes("other")) == (3, {"a" * 64, "a" * 40})

    assert journal.remove(journal.updated(), dry_run=True) == journal.remove(journal.updated(), dry_run=False) > 64
    with pytest.raises(Conflict, match="just removed"):
        journal.append(other, [Forked("abc", 1)], after=0)
    assert (journal.streams(), journal.read("abc"), journal.breaks()) == ([], [], [])


def test_tampering_breaks_the_chain(journal):
    tamperings = [
        "UPDATE events SET body = replace(body, 'one', 'won') WHERE stream = ?1",
        "UPDATE events SET at = 0 WHERE seq = 2 AND stream = ?1",
        "DELETE FROM events WHERE seq = 2 AND stream = ?1",
        "DELETE FROM events WHERE seq = 3 AND stream = ?1",
        "DELETE FROM events WHERE stream = ?1",
        "DELETE FROM streams WHERE id = ?1",
        "UPDATE streams SET length = 2 WHERE id = ?1",
    ]
    for number, tampering in enumerate(tamperings):
        journal.append(STREAM._replace(id=str(number)), list(map(UserSaid, TEXTS)), after=0)
        journal._db.rows(tampering, str(number))
    assert [found.partition(": ")[0] for found in journal.breaks()] == list("0123456")


def test_many_processes_create_and_append_at_once(home):
    script = (
        "for n in range(40):\n"
        "    journal.append(Stream('shared', Kind.GRANTS, '/'), [UserSaid(sys.argv[1])], after=None)\n"
        "print({'psycopg', 'fsspec'} & set(sys.modules))"
    )
    writers = [elsewhere(home, script, str(n)) for n in range(3)]
    imported = "{'psycopg'}\n" if home.journal_url else "set()\n"
    assert [writer.communicate()[0] for writer in writers] == [imported] * 3
    with Journal(home) as journal:
        assert (len(journal.read("shared")), journal.breaks()) == (120, [])


def test_those_who_open_a_new_journal_at_once_make_it_once(home):
    ready = threading.Barrier(4)

    def open_it(number):
        url = home.journal_url and f"{home.journal_url}?application_name={number}"  # for a connection of its own
        ready.wait()
        with Journal(replace(home, journal_url=url)) as journal:
            return journal.streams()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_it, range(4))) == [[]] * 4


def test_another_process_is_heard_and_seen_until_it_dies(journal, home):
    script = (
        "with journal.hold(stream := Stream('abc', Kind.SESSION, '/')), journal.presence('goal', 'a-1'):\n"
        "    print(flush=True), input()\n"
        "    journal.append(stream, [UserSaid('news')], after=3), input()\n"
    )
    with elsewhere(home, script) as other:
        other.stdout.readline()
        assert (journal.present("goal"), journal.present("other")) == ({"a-1"}, set())
        assert (journal.is_held("abc"), journal.is_held("ab")) == (True, False)
        with pytest.raises(UsageError, match="already running"), journal.hold(STREAM):
            pass
        with journal.watch(["abc"]) as one, journal.watch(None) as every, journal.watch(["quiet"]) as none:
            assert not one.wait(0)
            print(file=other.stdin, flush=True)
            assert asyncio.run(one.changed(60)) and every.wait(60) and journal.last("abc").event.text == "news"
            assert not asyncio.run(none.changed(0.01)) and not one.wait(0)
            journal.append(STREAM, [UserSaid("our own")], after=4)
            assert one.wait(60) and every.wait(60)
        other.kill()
    eventually(lambda: not journal.present("goal") and not journal.is_held("abc"))
    with journal.hold(STREAM), journal.presence("goal", "b"), journal.try_hold("abc") as twice:
        assert (journal.is_held("abc"), journal.present("goal"), twice) == (True, {"b"}, False)
    assert (journal.is_held("abc"), journal.present("goal")) == (False, set())


def test_a_migration_keeps_the_events_and_a_failed_one_changes_nothing(journal):
    db = journal._db
    steps = migrations.POSTGRES_STEPS if journal.shared else migrations.STEPS
    migrate = db._migrate if journal.shared else lambda steps: migrations.migrate(db, steps)
    adding = ("ALTER TABLE streams ADD COLUMN title TEXT",)
    with pytest.raises((sqlite3.OperationalError, StrideError), match="syntax"):
        migrate([*steps, adding, ("NOT SQL",)])
    migrate([*steps, adding])
    assert db.rows("SELECT title, length FROM streams") == [(None, 3)]
    db.close()
    with pytest.raises(UsageError, match="Upgrade"):
        Journal(journal.home)


def test_a_journal_of_the_first_format_is_taken_on(embedded):
    migrations.migrate(sqlite3.connect(embedded.folder("journal") / "journal.db"), migrations.STEPS[:1])
    with Journal(replace(embedded, blobs_url=f"file://{embedded.state}-blobs")) as journal:
        assert journal.blobs.get(journal.blobs.put(b"content")) == b"content"


def test_only_the_owner_can_read_the_state(embedded):
    with Journal(embedded) as journal:
        journal.blobs.put(b"content")
        for path in [embedded.state, *embedded.state.iterdir(), *Path(journal.address).parent.iterdir()]:
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_a_damaged_journal_is_named_and_kept(embedded):
    path = embedded.folder("journal") / "journal.db"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StrideError, match="backup"):
        Journal(embedded)
    assert path.read_bytes() == b"not a database" * 100
