import base64
import functools
import gc
import gzip
import io
import sqlite3
import tarfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

from tools.samples import SLOW_PAGE, cell, notebook, pdf, png, tarred, zipped

from longstride.testing import call, edit
from longstride.workspace.formats import Window, opener
from longstride.workspace.formats.messages import Request

SECRET = "sk-made-up-4f9a1c7e2b8d"


def reads(project, *wanted, then=(), flags=()):
    """Each is a path, or a path and more arguments. They go in one reply, and so run side by side."""
    project.env["DEPLOY_TOKEN"] = SECRET
    project.configure("images = true\n")
    calls = [call("read", path=it) if isinstance(it, str) else call("read", path=it[0], **it[1]) for it in wanted]
    project.run(sum(calls[1:], calls[0]), *then, flags=flags)
    last = project.model.requests[-1]
    assert SECRET[:12] not in last.text
    return [it["content"] for it in last.messages if it["role"] == "tool"]


def program(code):
    return call("program", code=code)


def images(project):
    return project.model.requests[-1].text.count("data:image/png;base64")


def encrypted(password):
    from pypdf import PdfWriter
    from pypdf.annotations import Text

    writer = PdfWriter(clone_from=io.BytesIO(pdf("Restricted", "Second")))
    writer.add_outline_item(title="The end", page_number=1)
    writer.add_annotation(0, Text(text="Is this right?", rect=(0, 0, 9, 9)))
    writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(made := io.BytesIO())
    return made.getvalue()


def opened(content, part="", *, file="it", seconds=15):
    """The opener's answer, without the cost of its process."""
    return opener.answer(io.BytesIO(content), Request("it", file, part, Window(), room=9999, seconds=seconds))


def test_a_pdf_is_read_by_pages_from_a_file_or_a_url(project):
    long = "\n".join(["words " * 200] * 20)
    report = pdf(f"First\nkey {SECRET}", None, long, long)
    project.write({"Report.PDF": report, "pointer.pdf": "oid sha256:1234\n"})

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + pdf("First", long, padding=5_100_000))

    with HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.handle_request, daemon=True).start()
        start, scan, pointer, afar, value = reads(
            project,
            *("Report.PDF", "Report.PDF:2", "pointer.pdf", f"http://127.0.0.1:{site.server_port}/paper"),
            then=[program("print(read('Report.PDF', limit=2).split('\\f'))")],
            flags=["--allow-local", site.server_port],
        )
    assert start.startswith("[ok] Report.PDF, pages 1-3 of 4\n[page 1]\nFirst\nkey [secret:DEPLOY_TOKEN]\n")
    assert "\n[page 2, no text, 1 image at Report.PDF:2]\n" in start and start.endswith("[cut] Go on with offset=4.")
    assert "has no text, and 1 image" in scan and images(project) == 1 and pointer.endswith("1\toid sha256:1234")
    assert "outside data" in afar and "\n> [page 1]\n> First\n" in afar and "output:4" in afar
    assert value.endswith("['First\\nkey [secret:DEPLOY_TOKEN]', '']")
    assert opened(restricted := encrypted(""), "1").content == b"Restricted\n[comment: Is this right?]"
    assert opened(restricted, "toc").content == b"The end, page 2"
    assert "needs a password" in opened(encrypted("word")).message
    assert "cannot be read as a PDF" in opened(report[:200]).message
    assert [it.title for it in opened(b"\xef\xbb\xbf" + report, "3-").units] == ["[page 3]"]


def test_a_notebook_is_read_by_cells_and_edited_as_it_was_shown(project):
    log = {"output_type": "stream", "name": "stdout", "text": ["10%\r100%\n", "x" * 640, SECRET, "y\n" * 2000]}
    error = {
        "output_type": "error",
        "ename": "KeyError",
        "evalue": "'a'",
        "traceback": ["\x1b[31mKeyError\x1b[0m: 'a'"],
    }
    plot = {"output_type": "display_data", "data": {"image/png": base64.b64encode(png()).decode()}}

    def saved(source, kind="markdown"):
        cells = cell("# Café", kind=kind), cell(source, log, error), cell("plot(n)", plot)
        return "\ufeff" + notebook(*cells).replace("\n", "\r\n")

    project.write({"N.IPYNB": saved('n = 1\nprint("é", n)')})
    changes = [
        edit("N.IPYNB", '1\nprint("é", n)', '2\nm = "\\n"\nprint("é", n)'),
        edit("N.IPYNB", "n)", "m)"),
        edit("N.IPYNB", '"markdown",', '"markdown"'),
        edit("N.IPYNB", '"markdown",', '"raw",'),
        edit("N.IPYNB", "plot( n )", "plot()"),
        program("import json\nprint(len(json.loads(read('N.IPYNB'))['cells']), read('N.IPYNB:3'))"),
    ]
    whole, drawn, raw, done, twice, broken, _, missed, value = reads(
        project, "N.IPYNB", "N.IPYNB:3", ("N.IPYNB:raw", {"limit": 2}), then=changes
    )
    assert '[cell 1, markdown]\n# Café\n[cell 2, code, In[7]]\nn = 1\nprint("é", n)\n[stdout]\n100%\nxxx' in whole
    assert "[error KeyError]\nKeyError: 'a'\n" in whole and "[image at N.IPYNB:3]" in whole and len(whole) < 2600
    assert whole.endswith("[cut] N.IPYNB:2 has all of that cell.") and "plot(n)" in drawn and images(project) == 1
    assert raw.endswith('2\t "cells": [')
    merged = opened(b"<<<<<<< ours", file="a.ipynb")
    assert merged.content == b"<<<<<<< ours" and "no valid notebook" in merged.note
    assert "in cell 2" in done and "(cells 2, 3)" in twice and "invalid JSON" in broken and "plot(n)" in missed
    assert (project.root / "N.IPYNB").read_bytes().decode() == saved('n = 2\nm = "\\n"\nprint("é", n)', "raw")
    assert value.endswith("\n3 plot(n)")


def test_an_archive_is_listed_and_its_members_are_read_in_place(project):
    inner = [("./a.txt", b"old"), ("link", "/etc/hostname"), ("./a.txt", b"\xef\xbb\xbfnew\r\n"), ("b\n[ok]", b"")]
    wheel = {"../../calc.py": "inside", "doc/a.pdf": pdf("One", "Two"), "in.TAR.XZ": tarred(inner, "xz")}
    wheel = zipped(wheel | {"app/Prod.env": f"DB_PASSWORD=only-in-here-77\n{SECRET}", "dot.png": png()})
    rows = gzip.compress((b"row".ljust(15) + b"\n") * 2**16)
    project.write({"p.WHL": wheel, "log.gz": rows * 19 + gzip.compress(b"last"), "2-GB.gz": rows * 2000})
    project.write({".ssh/keys.zip": wheel}, under=project.home)
    before = project.git("status", "--porcelain")
    listed, climbing, env, _, end, bomb, plain, hidden, value = reads(
        project,
        *("p.WHL", "p.WHL:../../calc.py", "p.WHL/app/Prod.env", "p.WHL!/dot.png", ("log.gz", {"tail": 2})),
        *(("2-GB.gz", {"offset": 2_000_000, "limit": 1}), "calc.py:2", "~/.ssh/keys.zip:dot.png"),
        then=[program("print(read('p.WHL').split()[:2], repr(read('p.WHL:in.TAR.XZ:a.txt')))")],
    )
    assert "members 1-5 of 5" in listed and "\n../../calc.py\t6, would unpack outside its folder\n" in listed
    assert climbing == "[ok] p.WHL:../../calc.py, lines 1-1 of 1\n1\tinside" and images(project) == 1
    assert env.endswith("DB_PASSWORD=[secret:DB_PASSWORD]\n2\t[secret:DEPLOY_TOKEN]")
    assert end == f"[ok] log.gz, lines 1245184-1245185 of 1245185\n1245184\t{'row':15}\n1245185\tlast"
    assert "lines 2000000-2000000 of over" in bomb and "has no parts" in plain
    assert hidden.startswith("[not run] The sandbox hides")
    assert value.endswith("['../../calc.py', 'doc/a.pdf'] 'new\\n'")
    assert project.git("status", "--porcelain") == before and not (project.folder.parent / "calc.py").exists()

    assert opened(wheel, "doc/a.pdf:2").content == b"Two"
    assert "the nearest is `doc/a.pdf`" in opened(wheel, "a.pdf").message
    names = [it.title for it in opened(tarred(inner, "bz2")).units]
    assert names == ["a.txt\t8", "link\ta link to /etc/hostname", "b\\n[ok]\t0"]
    assert "nothing to read" in opened(whole := tarred(inner), "link").message
    assert "after the first 1 were not reached" in opened(whole[:1024] + b"x" + whole[1025:]).left_out


def test_a_database_is_read_as_it_stands_now_and_never_written(project):
    def stamps():
        # By another program: closing one of these files would take this process's locks off it.
        return project.sh("sha256sum *.[dD][bB]*; ls -A")

    with closing(sqlite3.connect(project.root / "live.db", isolation_level=None)) as live:
        live.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE users (id INTEGER PRIMARY KEY, name, photo);"
            "CREATE INDEX by_name ON users (name); CREATE VIRTUAL TABLE notes USING fts5(text);"
            "INSERT INTO notes VALUES ('seek me'); INSERT INTO users (name) VALUES " + ", ".join(["('Ann')"] * 60)
        )
        project.write({"closed #1.DB": (copy := live.serialize())})
        live.execute("INSERT INTO users VALUES (61, ?, zeroblob(100000))", ("x" * 190 + SECRET,))
        project.sh("cp live.db crashed.db; cp live.db-wal crashed.db-wal")
        before = stamps()
        schema, end, crashed, closed, write, value = reads(
            project,
            *("live.db", ("live.db:users", {"tail": 2}), "crashed.db:SELECT max(id) / 1 FROM users"),
            *("closed #1.DB:USERS", "live.db:WITH it AS (SELECT 1) DELETE FROM users"),
            then=[program("rows = read('live.db:users')\nprint(len(rows), rows[0], rows[-1]['name'][185:])")],
        )
        assert stamps() == before
    assert "[users, 61 rows]\nCREATE TABLE users (id INTEGER PRIMARY KEY, name, photo);\nCREATE INDEX" in schema
    assert closed.startswith('[ok] closed #1.DB:users, rows 1-50 of 60\n#\tid, name, photo\n1\t1, "Ann", NULL\n')
    assert closed.endswith("Go on with offset=51.") and crashed.endswith("\n1\t61") and "one SELECT" in write
    assert 'x[secret:DE"[…], [blob of 100,000 bytes]\n[cut] Cells' in end
    assert value.endswith("61 {'id': 1, 'name': 'Ann', 'photo': None} xxxxx[secret:DEPLOY_TOKEN]")

    assert opened(zipped({"in.db": copy}), "in.db:select * from notes('seek')").rows == [["seek me"]]
    assert "the nearest is `users`" in opened(copy, "user").message
    new = project.root / "new.db"
    refused = [f"ATTACH '{new}' AS new", f"EXPLAIN ATTACH '{new}' AS new", f"VACUUM INTO '{new}'", "SELECT 1; SELECT 2"]
    for query in [*refused, "SELECT load_extension('nothing')", "PRAGMA query_only = OFF"]:
        assert "one SELECT" in opened(copy, query).message and not new.exists()
    with open(project.root / "closed #1.DB", "rb") as judged:
        swapped = Request("it", "it", "", Window(), path=bytes(project.root / "live.db"))
        assert "was replaced" in opener.answer(judged, swapped).message


def test_what_is_endless_or_huge_costs_only_its_limit(project, request):
    with closing(sqlite3.connect(project.root / "a.db")) as db:
        db.execute("CREATE TABLE t (a)")
        database = db.serialize()
    [huge] = reads(project, "a.db:SELECT zeroblob(999000000), zeroblob(998000000)")
    assert "too much memory" in huge

    # With less than the 15 s of a session. A collection of this process's garbage must not use them up.
    gc.disable()
    request.addfinalizer(gc.enable)
    slow = pdf("Fine", SLOW_PAGE)
    assert opened(slow, seconds=0.3).units[1].title == "[page 2 cannot be read: it takes too much time]"
    member = tarfile.TarInfo("big")
    member.size = 4000 * 2**22
    bomb = gzip.compress(member.tobuf()) + gzip.compress(bytes(2**22)) * 4000
    assert "too much time" in opened(bomb, seconds=0.2).left_out
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    assert "takes more than 0.1 s" in opened(database, endless.format("count(*)"), seconds=0.1).message
    assert len((rows := opened(database, endless.format("i"))).rows) == 50 and rows.total is None
    assert "times over" in opened(functools.reduce(lambda it, _: gzip.compress(it), range(9), b"text")).message


def test_members_past_the_last_that_is_listed_are_reported(monkeypatch):
    monkeypatch.setattr("longstride.workspace.formats.archives.MOST_MEMBERS", 3)
    listed = opened(tarred((f"m{n}", b"") for n in range(5)))
    assert "after the first 3 were not reached: there are too many. Try the shell." in listed.left_out
