"""Each limit of docs/limits.md names its cause and the next step.

Most inputs are endless, or sparse files of a terabyte: a test would never end if the product read all of one.
"""

import gzip
import os
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tools import samples

import longstride
from longstride.proof.runners import Recorder
from longstride.testing import call, edit, shell

TEXT = b"Some words.\n" * 30_000


def huge(path, start=TEXT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, 2**40)


def missing(text, *parts):
    return [part for part in parts if part not in text]


def results(project, *calls, flags=()):
    """What the model is told of each."""
    project.run(*calls, flags=flags)
    return [project.told(n + 1) for n in range(len(calls))]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (("run", "-"), "more than 1,000,000 characters. Put the bulk in a file"),
        (("goal", "new", "-"), "more than 1,000,000 characters. Put the bulk in a file"),
        (("memory", "add", "-"), "at most 2,000 characters. Shorten it"),
    ],
)
def test_endless_standard_input_is_refused(project, command, said):
    ours, theirs = os.pipe()

    def pour():
        with suppress(BrokenPipeError), open(theirs, "wb", buffering=0) as pipe:
            while pipe.write(TEXT):
                pass

    process = project.launch(*command, stdin=ours)
    os.close(ours)
    threading.Thread(target=pour, daemon=True).start()
    done = project.finish(process)
    assert done.code == 2 and said in done.err and not project.model.requests


@pytest.mark.parametrize("name", ["project/.stride/config.toml", "state/config.toml"])
def test_huge_settings_are_refused(project, name):
    huge(project.folder / name)
    done = project.run()
    assert done.code == 2 and not missing(done.out + done.err, name, "larger than 1,048,576 bytes", "Shorten it")


@pytest.mark.parametrize("text", ["a." * 400_000 + "a = 1", "a = " + "[" * 400_000], ids=["key", "lists"])
def test_settings_that_nest_without_end_are_refused(project, text):
    project.configure(text)
    done = project.stride("config")
    assert done.code == 2 and not missing(done.err, "is not valid TOML", "Mend it")


def test_huge_files_of_another_agent_are_not_imported(project):
    huge(project.home / ".claude.json")
    huge(project.home / ".claude/commands/big.md")
    told = " ".join(item["note"] for item in project.stride("import", "--json").json)
    assert not missing(told, "more than 67,108,864 bytes; copy its servers", "larger than 256,000 bytes; move the bulk")


def test_rules_skills_roles_and_notes_that_are_too_large_or_many_are_reported(project):
    for name in ("AGENTS.md", ".mcp.json", ".agents/skills/big/SKILL.md", ".stride/agents/big.md"):
        huge(project.root / name)
    huge(project.state / "memory/user/big.md")
    project.write({"memory/user/long.md": "word " * 500}, under=project.state)
    project.write({f".agents/skills/s{n}/SKILL.md": "---\ndescription: Does it.\n---" for n in range(501)})
    project.write({f".stride/agents/r{n}.md": "Do it." for n in range(51)})
    for name, front in {"front": "a: " + "b" * 16_000, "nests": "a: " + "[" * 15_000}.items():
        project.write({f".agents/skills/{name}/SKILL.md": f"---\n{front}\n---"})
    project.model.script()
    done = project.stride("run", "Do the task", "--no-check")
    too_large = ": it is larger than 256,000 bytes; move the bulk to a file that it names."
    assert not missing(
        done.err,
        f"only the first 32,000 characters of {project.root}/AGENTS.md. Shorten it.",
        ".mcp.json: it is larger than 1,048,576 bytes. Its servers are not used until that is mended.",
        *(name + too_large for name in ("skills/big/SKILL.md", "agents/big.md", "user/big.md")),
        "more than 16,000 characters; move the bulk below it",
        "more than 100 brackets or nested lists; simplify it",
        "Only 100 skills are used",
        "skills are looked at. Move the unused ones out.",
        "only 50 are used; remove those",
        "Note long has over 2,000 characters, so no model is shown it. Split it.",
    )
    assert done.code == 0 and len(project.model.requests[0].text) < 60_000


def test_a_note_cannot_be_about_a_huge_file(project):
    huge(project.root / "local/big")
    done = project.stride("memory", "add", "It is big", "--file", "local/big")
    assert done.code == 2 and "of up to 52,428,800 bytes. Name one." in done.err


def test_a_huge_goal_file_is_refused(project):
    huge(project.folder / "goal.toml")
    done = project.stride("goal", "new", "--file", project.folder / "goal.toml")
    assert done.code == 2 and "larger than 16,777,216 bytes; put the bulk in files" in done.err


def test_a_call_that_is_over_a_limit_fails_and_the_session_goes_on(project):
    huge(project.root / "local/big")
    huge(project.root / "local/big.ipynb", b'{"cells": [')
    packed = b"text"
    for _ in range(6):
        packed = gzip.compress(packed)
    image = samples.png()
    project.write({"a": "a" * 1_000_000, "deep.gz": packed, "big.png": image[:33] + bytes(3_750_000) + image[33:]})
    cases = [
        (call("read", path="local/big"), "more than 2,147,483,648 bytes. Use `head` or `tail` in the shell."),
        (call("read", path="local/big.ipynb"), "more than 134,217,728 bytes. Use the shell."),
        (call("read", path="deep.gz"), "packed more than 5 times over. Use the shell."),
        (call("read", path="big.png"), "whole image of up to 3,750,000 bytes"),
        (call("read", path="a" * 5000), "one has up to 4,096 characters"),
        (call("read", path="a:" + "a" * 20_000), "can have 20,000 characters. Use the shell."),
        (call("read", path="http://localhost/" + "a" * 5000), "URL of up to 4,096 characters"),
        (edit("local/big", "a", "b"), "has more than 16,777,216 bytes. Change it through the shell."),
        (call("write", path="local/big", content=""), "has more than 16,777,216 bytes. Change it through the shell."),
        # Its result would have 100 GB.
        (call("edit", path="a", old="a", new="b" * 100_000, all=True), "would have more than 16,777,216 bytes. Write"),
        (call("search", pattern="a" * 10_001), "can have 10,000 characters, and a `glob` 400. Search in parts."),
        (call("search", pattern="a\0"), "cannot hold a NUL"),
        (shell("#" * 100_001), "can have 100,000 bytes. Use `write` for long content."),
        (call("ask", question="?" * 20_001), "can have 20,000 characters. Put the details in a file."),
        (call("checklist", items=["a"] * 51), "can have 50 items. Group them."),
        (call("agent", task="a" * 200_001), "1 to 200,000 characters. Name a file for the bulk."),
        (call("web_search", query="a" * 501), "must have 1 to 500 characters."),
    ]
    project.configure("context_window = 2000000")
    for (_, said), told in zip(cases, results(project, *(it for it, _ in cases)), strict=True):
        assert told.startswith("[failed]") and said in told and len(told) < 400


def test_one_job_too_many_is_refused_until_another_ends(project):
    first, *others = (call("shell", command=f"sleep {600 + n}", wait=0) for n in range(32))
    project.run(sum(others, first), shell("touch early"), call("job", id=1, action="kill"), shell("touch late"))
    assert "32 jobs are running. Wait for one, or kill one." in project.told(2)
    assert project.has("late") and not project.has("early")


def test_output_past_the_largest_log_keeps_only_its_end(project):
    [told] = results(project, shell("yes $(printf %01000d 0) | head -c 300000000; echo; echo The end"))
    largest = max(it.stat().st_size for it in project.state.rglob("*") if it.is_file())
    assert "The end" in told and len(told) < 13_000 and 256 * 2**20 <= largest < 260 * 2**20


@pytest.fixture
def in_process(project, monkeypatch):
    """Makes one call, with a tool's time cut short, and gives what the model is told."""

    def told(tool, seconds, step, **settings):
        monkeypatch.setattr(f"longstride.tools.{tool}.SECONDS", seconds)
        monkeypatch.setattr("os.environ", project.env)
        project.model.script(step)
        longstride.run("Work", cwd=project.root, no_check=True, **settings)
        return project.told()

    return told


def test_a_search_that_never_ends_is_ended(project, in_process):
    project.write({"local/bin/rg": "#!/bin/sh\nsleep 600\n"})
    (project.root / "local/bin/rg").chmod(0o755)
    project.env["PATH"] = f"{project.root}/local/bin:{project.env['PATH']}"
    assert "took more than 0.3 s. Narrow `path`" in in_process("search", 0.3, call("search", pattern="a"))


def test_a_reader_that_never_ends_is_ended(project, in_process):
    project.write({"slow.pdf": samples.pdf(samples.SLOW_PAGE)})
    told = in_process("formats", 0.01, call("read", path="slow.pdf"))
    assert "too much time or memory. Try a smaller part" in told


def test_a_page_that_never_comes_is_given_up(in_process):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        told = in_process("web", 0.3, call("read", path=f"http://127.0.0.1:{port}/"), allow_local=[port])
    assert "did not send the page in 0.3 s" in told


def test_an_endless_page_is_refused(project):
    class Endless(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"%PDF-1.4\n" * self.path.endswith(".pdf"))
            with suppress(OSError):
                while True:
                    self.wfile.write(TEXT)

    with ThreadingHTTPServer(("127.0.0.1", 0), Endless) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        reads = (call("read", path=f"http://127.0.0.1:{server.server_port}/{name}") for name in ("a", "a.pdf"))
        page, pdf = results(project, *reads, flags=("--allow-local", server.server_port))
        server.shutdown()
    assert "more than 5,000,000 bytes. Download it in the shell" in page and "more than 50,000,000 bytes" in pdf


@pytest.mark.parametrize(
    ("name", "start", "what"),
    [
        ("junit.xml", b"<testsuite>", "The JUnit report junit.xml"),
        ("events/a.jsonl", b'{"event": "start", "name": "pytest"}\n', "A test runner's report"),
        ("report.xml", b"<coverage>", None),
    ],
)
def test_a_huge_report_fails_its_check(tmp_path, name, start, what):
    places = dict.fromkeys(("root", "cwd", "folder"), tmp_path)
    recorder = Recorder("true", **places, cache=tmp_path / "cache", environ={"HOME": str(tmp_path)})
    huge(tmp_path / name, start)
    faults = recorder.report(tmp_path / "output", started=0).faults
    fault = f"{what} has more than 1,073,741,824 bytes. Make the tests print less, or split the check."
    assert faults == (fault,) * bool(what)
