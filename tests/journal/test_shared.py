"""A journal on PostgreSQL and blobs in an object store, used by several machines, through each fault."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from scratch import FIX, SUMS, eventually
from services import ON_SERVICES, services  # noqa: F401

from longstride.agent import retention
from longstride.errors import StrideError, Unreachable, UsageError
from longstride.home import Home, project_id
from longstride.journal import copying, shared_blobs
from longstride.journal.blobs import Missing
from longstride.journal.events import RunStarted, UserSaid
from longstride.journal.store import Journal, Kind, Stream
from longstride.settings import Settings
from longstride.testing import say, shell

pytestmark = ON_SERVICES
STREAM = Stream("abc", Kind.SESSION, "/on/another/machine")


@pytest.fixture
def servers(request):
    return request.getfixturevalue("services")


@pytest.fixture
def machine(tmp_path):
    """Opens a journal from a home of its own, with its own connections."""
    with ExitStack() as stack:

        def opened(name, environ, **more):
            home = Home.find({"STRIDE_HOME": str(tmp_path / name), **environ, **more})
            url = home.journal_url and f"{home.journal_url}?application_name={name}"
            return stack.enter_context(Journal(replace(home, journal_url=url)))

        yield opened


def texts(journal, stream="abc"):
    return [event.text for _, event in journal.read(stream)]


def test_an_append_whose_connection_dies_is_stored_once(servers, machine):
    line = servers.relay(servers.journal()["STRIDE_JOURNAL"])
    journal, expected = machine("a", {"STRIDE_JOURNAL": line.url}), []
    for delivered, fenced in [(True, False), (True, True), (False, True), (False, False), (True, False)]:
        line.drop_at(b"the same words", delivered=delivered)
        journal.append(STREAM, [UserSaid("the same words"), UserSaid("more")], after=len(expected) if fenced else None)
        expected += ["the same words", "more"]
        assert texts(journal) == expected
    assert (line.dropped, journal.breaks()) == (5, [])


def test_writers_holds_and_watches_outlast_a_crash_of_the_server(servers, machine, monkeypatch):
    environ, over = servers.journal(), threading.Event()
    first, second = machine("a", environ), machine("b", environ)

    def write(journal, name):
        sent = []
        while not over.is_set():
            sent.append(f"{name}{len(sent)}")
            journal.append(STREAM, [UserSaid(sent[-1])], after=None)
        return sent

    with first.hold(STREAM), first.presence("goal", "a"), second.watch(["late"]) as watch, ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, first, "a"), pool.submit(write, second, "b")]
        try:
            eventually(lambda: second.head("abc").length > 10)
            servers.kill("postgres")
        finally:
            over.set()
        servers.start("postgres")
        for name, writer in zip("ab", writers, strict=True):
            assert writer.result() == [it for it in texts(second) if it[0] == name]
        assert watch.wait(60), "it must look again after an outage"
        first.append(STREAM._replace(id="late"), [UserSaid("")], after=0)
        assert watch.wait(60)
        renewed = "SELECT count(*) FROM marks WHERE since > pg_postmaster_start_time()"
        eventually(lambda: second._db.rows(renewed) == [(2,)])
        assert (second.present("goal"), second.is_held("abc"), second.breaks()) == ({"a"}, True, [])

        # The hold of one that died in the outage, whose ten seconds to come back are all but over.
        first._db.rows("INSERT INTO marks VALUES ('', 'late', 1, '2000-01-01')")
        ending = SimpleNamespace(sleep=lambda _: first._db.rows("UPDATE marks SET since = now() WHERE owner = 1"))
        monkeypatch.setattr("longstride.journal.postgres.vigil.time", ending)
        with second.try_hold("late") as ours:
            assert ours


def test_a_long_outage_is_named_and_what_ended_in_it_is_let_go(servers, machine):
    environ = servers.journal()
    line, other = servers.relay(environ["STRIDE_JOURNAL"]), machine("b", environ)
    journal = machine("a", {"STRIDE_JOURNAL": line.url}, STRIDE_PATIENCE="0.2")
    with journal.presence("goal", "stays"):
        with journal.hold(STREAM):
            line.cut()
            with pytest.raises(Unreachable, match=r"PostgreSQL at postgresql://127\.0\.0\.1:\d+/t") as failure:
                journal.append(STREAM, [UserSaid("never")], after=0)
        assert urlsplit(line.url).password not in str(failure.value)
        eventually(lambda: not other.present("goal"))
        line.mend()
        eventually(lambda: other.present("goal") == {"stays"} and not other.is_held("abc"))
        journal.append(STREAM, [UserSaid("now")], after=0)
    assert texts(other) == ["now"]


def test_a_paused_writer_blocks_nobody_and_its_hold_can_be_taken(servers, machine, tmp_path):
    script = (
        "import os\n"
        "from longstride.home import Home\n"
        "from longstride.journal.events import UserSaid\n"
        "from longstride.journal.store import *\n"
        "journal, stream = Journal(Home.find(os.environ)), Stream('abc', Kind.SESSION, '/')\n"
        "with journal.hold(stream, everywhere=False):\n"
        "    while True:\n"
        "        journal.append(stream, [UserSaid('x' * 20_000)], after=None)\n"
    )
    journal = machine("a", environ := servers.journal())
    writer = subprocess.Popen([sys.executable, "-c", script], env=environ | {"STRIDE_HOME": str(tmp_path / "b")})
    try:
        for _ in range(12):
            with journal.watch(["abc"]) as watch:
                writer.send_signal(signal.SIGCONT)
                assert watch.wait(60)
            writer.send_signal(signal.SIGSTOP)
            journal.append(STREAM, [UserSaid("ours")], after=None)
        with journal.try_hold("abc") as politely:
            assert not politely
        with journal.hold(STREAM, everywhere=False):
            assert (texts(journal).count("ours"), journal.breaks()) == (12, [])
    finally:
        writer.kill()
        writer.wait()


def test_the_journals_of_a_process_share_two_connections(servers, machine):
    environ = servers.journal()
    with ExitStack() as stack:
        for number in range(10):
            stack.enter_context((journal := machine("a", environ)).hold(STREAM._replace(id=str(number))))
            stack.enter_context(journal.watch(None))
        ours = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'a'"
        assert journal._db.rows(ours) == [(2,)]


def test_a_wrong_address_is_refused_at_once_and_its_secret_is_not_shown(servers, tmp_path):
    place = servers.journal()["STRIDE_JOURNAL"].rpartition("@")[2]
    (line := servers.relay(f"postgresql://{place}")).cut()
    cases = [
        ("STRIDE_JOURNAL", f"postgresql://stride:Hush1@{place}", "password authentication failed"),
        ("STRIDE_JOURNAL", f"postgresql://{place}?user=stride&password=Hush1", "password authentication failed"),
        ("STRIDE_JOURNAL", line.url.replace("//", "//stride:Hush1@"), "Cannot reach PostgreSQL"),
        ("STRIDE_JOURNAL", f"postgresql://stride:a@Hush1@{place}", "%40"),
        ("STRIDE_JOURNAL", f"postgresql://stride:Hush1/b@{place}", "%2F"),
        ("STRIDE_JOURNAL", f"postgresql://stride:Hush1%zz@{place}", "%25"),
        ("STRIDE_JOURNAL", f"mysql://stride:Hush1@{place}", "must be like"),
        ("STRIDE_JOURNAL", "password=Hush1", "must be like"),
        ("STRIDE_BLOBS", "s3://key:Hush1/b@bucket", "%2F"),
        ("STRIDE_BLOBS", "s3://Hush1@bucket", "both keys"),
        ("STRIDE_BLOBS", "s3://bucket?secret=Hush1", "endpoint_url and region"),
        ("STRIDE_BLOBS", "file://relative", "third slash"),
        ("STRIDE_BLOBS", "folder", "must be like"),
        ("STRIDE_PATIENCE", "-1", "number of seconds"),
    ]
    for name, value, words in cases:
        with pytest.raises((UsageError, Unreachable), match=words) as failure:
            Journal(Home.find({"STRIDE_HOME": str(tmp_path), name: value}))
        assert "Hush1" not in str(failure.value)
    assert line.refused <= 2  # libpq may try again without TLS


def test_blobs_outlast_a_cut_of_the_store(servers, machine, monkeypatch):
    environ = servers.journal() | servers.blobs()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    line, secret = servers.relay(environ["AWS_ENDPOINT_URL_S3"]), environ["AWS_SECRET_ACCESS_KEY"]
    url = f"{environ['STRIDE_BLOBS'].replace('//', f'//stride:{secret}@')}?endpoint_url={line.url}"
    blobs = machine("a", environ, STRIDE_BLOBS=url, AWS_SECRET_ACCESS_KEY="not this one").blobs_of("/p")
    hasty = machine("b", environ, AWS_ENDPOINT_URL_S3=line.url, STRIDE_PATIENCE="0.1").blobs
    assert hasty.get(blobs.put(b"before")) == b"before"

    line.cut()
    with pytest.raises(Unreachable, match=r"object store s3://stride/t\w+ at http://127\.0\.0\.1") as failure:
        hasty.put(b"never")
    assert secret not in str(failure.value)
    with ThreadPoolExecutor() as pool:
        refused, putting = line.refused, pool.submit(blobs.put, b"during")
        eventually(lambda: line.refused > refused + 1)
        line.mend()
        assert hasty.get(putting.result()) == b"during"
    with pytest.raises(StrideError, match="Check the bucket and its keys"):
        machine("c", environ, AWS_SECRET_ACCESS_KEY="wrong").blobs.reach()


def test_blobs_are_filed_by_project_checked_and_cached(servers, machine, tmp_path, monkeypatch):
    store = tmp_path / "store"
    environ = servers.journal() | {"STRIDE_BLOBS": f"file://{store}"}
    old = machine("a", environ, STRIDE_BLOBS="").blobs.put(b"old")
    first, second = machine("a", environ), machine("b", environ)
    name = first.blobs_of("/p").put(b"content")
    with Journal(replace(second.home, aliases={Path("/clone"): Path("/p")})) as worker:
        worker.blobs.put(b"content"), worker.blobs_of("/clone").put(b"more")
    lone = first.blobs_of("/caf\udce9").put(b"lone")
    assert first.blobs.usage() == [("/p", 2, 11), ("/caf\udce9", 1, 4), (None, 1, 3)]
    assert (first.blobs.get(old), first.blobs.size_of([old, name, name]), second.blobs.size_of([old])) == (
        b"old",
        17,
        None,
    )

    [kept] = store.glob(f"{project_id(Path('/caf' + chr(0xDCE9)))}/*/*")
    kept.write_bytes(b"rot!")
    with pytest.raises(Missing, match="damaged"):
        second.blobs.get(lone)
    assert (first.blobs.get(lone), second.lost_blobs()) == (b"lone", [])
    first.append(STREAM, [UserSaid(lone)], after=0)
    assert second.lost_blobs() == [f"{kept.relative_to(store)} is damaged in file://{store}"]
    (first.home.state / "blob-cache" / name[0] / name).write_bytes(b"torn")
    assert first.blobs.get(name) == b"content"

    monkeypatch.setattr(shared_blobs, "CACHE", 16 * 2**15)
    names = [second.blobs.put(bytes([number])) for number in range(40)]
    assert len(list(second.home.state.glob("blob-cache/*/*"))) <= 16
    assert [second.blobs.get(it) for it in names] == [bytes([number]) for number in range(40)]


def test_gc_leaves_all_that_another_machine_or_journal_needs(servers, machine, tmp_path, monkeypatch):
    store = {"STRIDE_BLOBS": f"file://{tmp_path}/store"}
    environ = servers.journal() | store
    here, there, unrelated = machine("a", environ), machine("b", environ), machine("c", store)
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: 1e9)
        names = {id: there.blobs.put(id.encode()) for id in ("ended", "running", "crashed", "again")}
        for id in ("ended", "running", "crashed"):
            events = [UserSaid(names[id]), *[RunStarted(Settings())] * (id == "crashed")]
            there.append(STREAM._replace(id=id), events, after=0)
        unrelated.blobs.put(b"ended")
    there.blobs.put(b"again"), there.blobs.put(b"young")
    local = machine("a", {}).blobs.put(b"the embedded journal's")
    os.utime(here.blobs._path(local), (1e9, 1e9))

    with there.hold(STREAM._replace(id="running")):
        result = retention.collect(here, 0)
    assert (result.sessions, result.freed["blobs"]) == (["ended"], len("ended"))
    assert (result.kept["running"], result.kept["crashed"]) == ("it is running", "it never ended, and can be resumed")
    left = sorted(it.read_text() for it in (tmp_path / "store").glob("*/*/*"))
    assert left == ["again", "crashed", "ended", "running", "young"] and unrelated.blobs.keeps(names["ended"])
    retention.collect(machine("a", {}), 0)
    assert here.blobs.get(local) == b"the embedded journal's"


def test_a_copy_goes_on_where_it_stopped_and_overwrites_nothing(servers, machine, tmp_path, monkeypatch):
    source = machine("a", {})
    target = machine("b", servers.journal(), STRIDE_BLOBS=f"file://{tmp_path}/store")
    for number in range(3):
        source.append(STREAM, [UserSaid(source.blobs.put(bytes([number])))] * 200, after=None)
    for id in ("diverged", "tampered", "ahead"):
        source.append(STREAM._replace(id=id), [UserSaid("source")], after=0)
    target.append(STREAM._replace(id="diverged"), [UserSaid("target")], after=0)
    source._db.rows("UPDATE events SET at = 0 WHERE stream = 'tampered'")

    def stop_after_one(*args, graft=target.graft):
        graft(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(target, "graft", stop_after_one)
        copying.copy(source, target)
    result = copying.copy(source, target)
    assert (result.events, result.blobs, list(result.skipped)) == (401, 2, ["diverged", "tampered"])
    target.append(STREAM._replace(id="ahead"), [UserSaid("target")], after=1)
    assert replace(copying.copy(source, target), skipped={}) == copying.Copied(unchanged=2)
    assert [texts(target, id) for id in ("diverged", "tampered", "ahead")] == [["target"], [], ["source", "target"]]

    assert not copying.copy(target, back := machine("c", {})).skipped
    assert list(back.rows("abc")) == list(source.rows("abc"))
    assert back.updated() == target.updated() and back.streams() == target.streams()
    assert [back.blobs.get(it) for it in dict.fromkeys(texts(back))] == [b"\0", b"\1", b"\2"]


def test_a_history_moves_to_the_services_and_is_seen_from_another_machine(servers, project):
    first = project.prove(say("Done."), FIX, say("Fixed."), check=f"echo EVIDENCE; {SUMS}").result["session"]
    project.env |= (environ := servers.journal() | servers.blobs())
    assert project.stride("journal", "copy", "local", "shared", "--json").json["skipped"] == {}

    secrets = [urlsplit(environ["STRIDE_JOURNAL"]).password, environ["AWS_SECRET_ACCESS_KEY"]]
    project.write({"leak.txt": " ".join(secrets)})
    project.configure('sandbox = "none"\n')
    done = project.prove(shell("env | grep -e ^AWS -e ^STRIDE; cat leak.txt"), say("Seen."), check="echo NEW")
    assert done.outcome == "verified" and "AWS_EC2" in project.told()
    assert not any(it in project.told() for it in [*secrets, "STRIDE_JOURNAL=", "STRIDE_BLOBS=", "ACCESS_KEY="])

    project.env["STRIDE_HOME"] = str(project.folder / "another")
    assert [it["session"] for it in project.stride("sessions", "--json").json] == [done.result["session"], first]
    assert "EVIDENCE\n" in project.stride("show", first, "--full").out
    assert [it["project"] for it in project.stride("journal", "usage", "--json").json] == [str(project.root)]
    del project.env["STRIDE_BLOBS"]
    assert "--from-blobs" in project.stride("journal", "copy", "shared", "local").err
