import sqlite3
import stat
import subprocess
import sys

import pytest

from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal import migrations
from longstride.journal.events import UserSaid
from longstride.journal.store import Conflict, Journal, Kind, Stream

STREAM = Stream("abc", Kind.SESSION, "/project")


@pytest.fixture
def home(tmp_path):
    return Home.find({"STRIDE_HOME": str(tmp_path / "state")})


@pytest.fixture
def journal(home):
    with Journal(home) as opened:
        opened.append(STREAM, [UserSaid("one"), UserSaid("二\u2028"), UserSaid("three\0")], after=0)
        yield opened


def test_events_come_back_in_order_in_another_process_s_connection(journal, home):
    with Journal(home) as again:
        assert [event.text for _, event in again.read("abc")] == ["one", "二\u2028", "three\0"]
        assert again.breaks() == []


def test_a_stale_writer_is_fenced_out_and_adds_nothing(journal):
    with pytest.raises(Conflict):
        journal.append(STREAM, [UserSaid("late"), UserSaid("later")], after=2)
    assert len(journal.read("abc")) == 3


def test_only_the_owner_can_read_the_state(journal, home):
    journal.blobs.put(b"content")
    for path in [home.state, *home.state.iterdir(), *journal.path.parent.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE events SET body = replace(body, 'one', 'won')",
        "UPDATE events SET at = 0 WHERE seq = 2",
        "DELETE FROM events WHERE seq = 2",
        "DELETE FROM events WHERE seq = 3",
        "DELETE FROM events",
        "DELETE FROM streams",
    ],
)
def test_tampering_breaks_the_chain(journal, tampering):
    with sqlite3.connect(journal.path) as db:
        db.execute(tampering)
    [found] = journal.breaks()
    assert found.startswith("abc: ")


def test_many_processes_create_and_append_at_once(home):
    script = (
        "import sys\n"
        "from longstride.home import Home\n"
        "from longstride.journal.events import UserSaid\n"
        "from longstride.journal.store import *\n"
        "with Journal(Home.find({'STRIDE_HOME': sys.argv[1]})) as journal:\n"
        "    for n in range(40):\n"
        "        journal.append(Stream('shared', Kind.GRANTS, '/'), [UserSaid(sys.argv[2])], after=None)\n"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, home.state, str(n)]) for n in range(6)]
    assert [writer.wait() for writer in writers] == [0] * 6
    with Journal(home) as journal:
        assert (len(journal.read("shared")), journal.breaks()) == (240, [])


def test_a_migration_keeps_the_events_and_a_failed_one_changes_nothing(journal):
    db = sqlite3.connect(journal.path, isolation_level=None)
    adding = ("ALTER TABLE streams ADD COLUMN title TEXT",)
    with pytest.raises(sqlite3.OperationalError):
        migrations.migrate(db, [*migrations.STEPS, adding, ("NOT SQL",)])
    assert db.execute("PRAGMA user_version").fetchone() == (len(migrations.STEPS),)
    migrations.migrate(db, [*migrations.STEPS, adding])
    assert db.execute("SELECT title, length FROM streams").fetchall() == [(None, 3)]


def test_a_journal_from_a_later_version_is_refused_untouched(journal, home):
    sqlite3.connect(journal.path).execute("PRAGMA user_version = 999")
    with pytest.raises(UsageError, match="Upgrade"):
        Journal(home)


def test_a_damaged_journal_is_named_and_kept(home):
    path = home.folder("journal") / "journal.db"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StrideError, match="backup"):
        Journal(home)
    assert path.read_bytes() == b"not a database" * 100
