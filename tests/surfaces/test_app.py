"""The terminal app, in a real pseudo-terminal. A launch costs a second, so each test is a whole sitting."""

import base64
import json
import os
import re
import signal
import struct
import threading
import time
import zlib

from scratch import FIX, processes_with
from terminal import (
    BACKSPACE,
    CTRL_END,
    CTRL_HOME,
    DOWN,
    ENTER,
    ESCAPE,
    PAGE_UP,
    SHIFT_TAB,
    SHIFT_UP,
    TAB,
    UP,
    Terminal,
    ctrl,
)

from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.testing import call, edit, raw, say, shell

IDLE = "Say what to do"
LISTENING = "enter confirms"


def png(shade):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes([0, shade]))) + chunk(b"IEND", b"")


def streamed(first, release=None, rest="", usage=None):
    """A reply that stops after `first`, until it is released."""

    def event(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n"

    def pieces():
        yield event({"content": first})
        if release:
            release.wait(60)
        yield event({"content": rest}, "stop") + "data: [DONE]\n\n"

    return raw(pieces())


def said(app):
    return [getattr(it, "task", None) or it.text for it in app.events(ev.SessionStarted, ev.UserSaid)]


def test_a_task_from_the_first_screen_to_its_proof_and_back(project, model):
    release = threading.Event()
    usage = {"prompt_tokens": 32_000, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 30_000}}
    model.script(
        call("checklist", items=["[x] Read it", "[>] Mend the sign", "[ ] Prove it"]) + shell("seq 700 703") + FIX,
        streamed("The **sign** was", release, " wrong.\n\n- `add` adds", usage | {"cost": 0.25}),
    )
    project.commit({"prove.sh": "printf '.%72s [100%%]\\n' ''; grep -q 'a + b' calc.py\n"})
    with Terminal(project) as app:
        app.shows("compatible/scripted", "auto", "sandbox  bubblewrap")
        app.enter("/check sh prove.sh")
        app.shows("done only when `sh prove.sh` passes")
        app.enter("/check")
        app.shows("┃ ✗ failed", IDLE)
        app.enter("修复 the bux" + BACKSPACE + "g")
        app.shows("The sign was", "◐ Mend the sign", "1 of 3 done", "esc interrupts")
        x, y = app.find("sign was")
        assert app.screen.buffer[y][x].bold and not app.events(ev.RunEnded)
        assert (app.colour("return a - b"), app.colour("return a + b")) == ("red", "green")
        assert "✓ shell seq 700 703  exit 0" in app.text and "702" not in app.text
        release.set()
        app.shows("┃ ✓ check sh prove.sh", "┃ ✓ verified", "red to green", "• add adds", "context 25%", "$0.25")
        assert re.search(r"cache \d\d%", app.lines[-1]) and "magenta" in (app.colour("check "), app.colour("┃"))
        app.until(lambda: b"\a\x1b]9;Longstride: verified" in app.raw)
        assert said(app) == ["修复 the bug"] and app.events(ev.RunEnded)[0].outcome is Outcome.VERIFIED

        app.press(PAGE_UP)
        app.shows("more below", "seq 700")
        app.click("seq 700")
        app.shows("│ 702")
        app.drag(app.find("701"), (6, app.find("702")[1]))
        app.shows("Copied")
        assert base64.b64decode(re.search(rb"\x1b]52;c;(.*?)\a", app.raw)[1]) == b"701\n702"
        app.press(CTRL_END, SHIFT_UP, ENTER)
        app.shows("$ sh prove.sh", "[100%]")
        app.press(ESCAPE)
        app.hides("enter opens")

        app.enter("/diff")
        app.shows("has changed 1 file:", "  calc.py\n", "1   def add")
        app.enter("/undo")
        app.shows("All of this session's changes")
        app.press(ENTER)
        app.shows("Restored 1 file: calc.py")
        assert "a - b" in project.read("calc.py")
        app.enter("/check")
        app.shows("┃ ✗ check", "failing")
        app.enter("/undo redo")
        app.shows("The last undo was taken back")
        assert "a + b" in project.read("calc.py")
        app.enter("/export notes.md")
        app.shows("The transcript is in notes.md")
        app.enter("/export calc.py")
        app.shows("exists already")
        assert "修复 the bug" in project.read("notes.md") and "a + b" in project.read("calc.py")
        app.enter("/status")
        app.shows("2 steps", "of 128,000 tokens")
        app.enter("/statsu")
        app.shows("the nearest is `status`")
        app.until(lambda: app.draft == "/statsu")
        app.press(ctrl("c"))
        app.quit()
        assert b"stride -r " in app.raw


def test_steering_and_escape_lose_nothing(project, model):
    never, marker = threading.Event(), f"sleep 600.{os.getpid()}"
    wait = "echo waiting-$((6*7)); until [ -e go ]; do sleep 0.05; done"
    model.script(shell(wait), streamed("Half a thou", never), shell(marker), say("Stopped it."))
    with Terminal(project, "--no-check", "Start the work") as app:
        app.shows("│ waiting-42")
        app.enter("Use tabs")
        app.shows("queued: Use tabs")
        project.write({"go": ""})
        app.shows("❯ Use tabs", "Half a thou")
        assert "Use tabs" in project.told()

        app.enter("And be brief")
        app.press("a draft")
        app.shows("queued: And be brief", "a draft")
        app.press(ESCAPE)
        app.shows("Interrupted.")
        app.hides("esc interrupts")
        assert "Half a thou" in app.text and "queued: And be brief" in app.text and app.draft == "a draft"
        [ended] = app.events(ev.RunEnded)
        assert (ended.outcome, ended.partial, len(model.requests)) == (Outcome.CANCELLED, "Half a thou", 2)

        app.press(ctrl("c"), ENTER)
        app.until(lambda: processes_with(marker))
        assert "And be brief" in project.told()
        app.press(UP)
        app.until(lambda: app.draft == "a draft")
        os.kill(app.process.pid, signal.SIGHUP)
        assert app.ends() == 0 and b"a draft" in app.raw.rpartition(b"Not sent: ")[2]
        assert not processes_with(marker) and len(app.events(ev.RunEnded)) == 2
    never.set()

    with Terminal(project, "-c") as app:
        app.shows("Half a thou", "cut short, result unknown", "Enter goes on")
        app.press(ENTER)
        app.shows("Stopped it.")
        app.press(UP, UP)
        app.until(lambda: app.draft == "Use tabs")
        app.press(DOWN, DOWN, ctrl("r"))
        app.shows("Earlier messages")
        app.enter("start")
        app.until(lambda: app.draft == "Start the work")


def test_gates_are_answered_in_place_and_never_by_keys_typed_ahead(project, model):
    typing = threading.Event()
    model.script(
        lambda _: typing.wait(60) and edit("calc.py", "a - b", "a + b"),
        shell("touch one"),
        shell("touch two"),
        call("ask", question="Which colour?"),
        say("All done."),
    )
    with Terminal(project, "--mode", "ask", "--no-check", "Do the task") as app:
        app.shows("thinking")
        app.press("y")
        app.until(lambda: app.draft == "y")
        typing.set()
        app.shows("May the agent change calc.py?", "Send or clear your message")
        assert app.colour("return a + b") == "green" and b"\a\x1b]9;Longstride: May the agent" in app.raw
        time.sleep(0.8)  # longer than a gate waits for the keyboard to rest
        app.press("es", ENTER, ENTER, "1", ENTER)
        app.shows("queued: yes", "queued: 1", LISTENING)
        assert "a - b" in project.read("calc.py") and len(project.stride("inbox", "--json").json) == 1
        app.press("1", ENTER, ENTER)

        app.shows("allowed once", "touch one", LISTENING)
        app.enter("no need for it")
        app.shows("May the agent run `touch two`")
        assert "no need for it" in project.told() and not project.has("one")

        [gate] = project.stride("inbox", "--json").json
        project.stride("answer", gate["id"], "allow")
        app.shows("? Which colour?", LISTENING)
        app.enter("2 shades of 蓝色")
        app.shows("All done.", "answered  2 shades")
        assert project.has("two") and "a + b" in project.read("calc.py") and "2 shades of 蓝色" in project.told()
        assert [it["verdict"] for it in project.stride("audit", "--json").json["decisions"]].count("allowed") == 2


def test_a_plan_is_explored_edited_and_approved(project, model):
    model.script(shell("touch early"), say("1. Flip the sign"), say("1. Flip the sign gently"), FIX, say("Flipped."))
    editor = "sed -i -e '$ a 2. Keep the name'"
    with Terminal(project, "--no-check", env={"EDITOR": editor}) as app:
        app.shows(IDLE)
        app.press(SHIFT_TAB)
        app.until(lambda: app.lines[-1].startswith("  plan"))
        app.press(SHIFT_TAB, SHIFT_TAB)
        app.enter("/plan Mend add")
        app.press("More gently")
        app.shows("Go on with this plan?", "Send or clear")
        assert not project.has("early") and "edit" not in model.requests[0].tools
        app.press(ENTER)
        app.shows("sign gently", LISTENING)
        app.press("4")
        app.shows("Enter brings up")
        app.press(ENTER)
        app.shows(LISTENING)
        app.press("3")
        app.until(lambda: app.draft == "1. Flip the sign gently")
        app.press(ctrl("g"))
        app.shows("2. Keep the name")
        app.press(ENTER)
        app.shows("as you edited it")
        app.press(ENTER)
        app.shows("Flipped.", "unverified", IDLE)
        assert said(app)[-1].endswith("1. Flip the sign gently\n2. Keep the name") and "a + b" in project.read(
            "calc.py"
        )
        modes = [(it.settings.plan, it.settings.mode) for it in app.events(ev.RunStarted)]
        assert modes == [(True, "read-only"), (True, "read-only"), (False, "auto")]


def test_the_editor_takes_lines_pastes_files_images_and_commands(project, model):
    project.configure("images = true\n")
    project.commit({"docs/a guide.md": "", "logo.png": png(1), "fake.png": "text", "stride/x": ""})
    project.write(
        {"my shot.png": png(2), "clip.png": png(3), "bin/wl-paste": '#!/bin/sh\ncat "$HOME/clip.png"\n'}, project.home
    )
    (project.home / "bin/wl-paste").chmod(0o755)
    project.write(
        {"commands/review.md": "---\ndescription: Look it over\n---\nReview $ARGUMENTS with care."}, project.state
    )
    env = {"WAYLAND_DISPLAY": "scratch", "PATH": f"{project.home}/bin:{project.env['PATH']}"}
    model.answer(lambda request: say(f"Reply {request.turn}."))
    with Terminal(project, "--no-check", env=env) as app:
        app.shows(IDLE)
        app.enter("!echo mine-$((2+3))")
        app.shows("│ mine-5", IDLE)
        app.press("one", ctrl("j"), "two\\", ENTER, "三\u3000四", ESCAPE + ENTER, "see @guid")
        app.shows("❯ docs/a guide.md")
        app.press(TAB)
        app.paste("\r".join(f"line {n}" for n in range(40)))
        app.shows('see @"docs/a guide.md" [Paste 1: 40 lines]')
        app.press(ENTER)
        app.shows("Reply 0.")
        lines = "\n".join(f"line {n}" for n in range(40))
        assert said(app) == [f'one\ntwo\n三\u3000四\nsee @"docs/a guide.md" {lines}'] and "mine-5" in project.told()

        app.enter("Look at @fake.png please")
        app.shows("fake.png is not a whole PNG")
        app.until(lambda: app.draft == "Look at @fake.png please")
        app.press(ctrl("c"))
        app.paste(f"{project.home}/my\\ shot.png ")
        app.press(ctrl("v"))
        app.shows("[Image 1] [Image 2]")
        app.enter("and @logo.png too")
        app.shows("with 3 images", "Reply 1.", IDLE)
        assert all(base64.b64encode(png(n)).decode() in model.requests[-1].text for n in (1, 2, 3))

        app.press("/revi")
        app.shows("Look it over")
        app.press(TAB, "calc.py", ENTER)
        app.shows("Reply 2.", IDLE)
        assert said(app)[-1] == "Review calc.py with care."

        app.press("汉" * 50)
        app.until(lambda: app.draft == "汉" * 38 + "\n" + "汉" * 12)
        app.resize(50, 16)
        app.until(lambda: app.draft == "汉" * 23 + "\n" + "汉" * 23 + "\n" + "汉" * 4)
        app.press(*(f"{ctrl('j')}row {n}" for n in range(20)))
        app.until(lambda: app.draft == "\n".join(f"row {n}" for n in range(14, 20)) and "auto" in app.lines[-1])


def test_sessions_models_and_memory_from_inside_the_app(project, model):
    project.run(say("An older answer."))
    model.script(
        call("use", name="remember", arguments={"text": "The tests need no network."}),
        say("First answer."),
        FIX,
        say("Second answer."),
        say("Known: the sign was mended, and the user wants nothing more."),
    )
    with Terminal(project, "--no-check", env={"ANTHROPIC_API_KEY": "a-key-for-the-script"}, size=(100, 30)) as app:
        app.shows(IDLE)
        app.enter("First question")
        app.shows("✓ remember The tests need no network.", "1 proposed note to review")
        app.enter("/memory")
        app.shows("proposed for the project")
        app.press(ENTER, ENTER)
        app.shows("Accepted note", "accepted for the project")
        app.press(ESCAPE)
        app.shows(IDLE)
        assert "to review" not in app.text

        app.enter(f"/model anthropic/other {model.origin}")
        app.enter("Second question")
        app.shows("From here on, the model is anthropic/other", "Second answer.", IDLE)
        assert model.requests[-1].path == "/v1/messages" and "First answer." in model.requests[-1].text
        app.enter("/model")
        app.shows("Which model?")
        app.enter("scripted")
        app.shows("The next turn uses compatible/scripted")
        app.enter("/compact")
        app.shows("Summarised the conversation", IDLE)
        assert model.requests[-1].path == "/v1/chat/completions" and len(app.events(ev.Compacted)) == 1
        assert "Summarised the conversation" in project.stride("show").out

        app.press(ESCAPE, ESCAPE)
        app.shows("Before: Second question")
        app.press(DOWN, ENTER)
        app.shows("Files have changed since then")
        app.press(DOWN, ENTER)
        app.shows("Forked from session", "Restored 1 file")
        app.until(lambda: app.draft == "Second question")
        assert "a - b" in project.read("calc.py") and said(app) == ["First question"] and app.events(ev.Forked)

        app.press(ctrl("c"))
        app.enter("/new")
        app.enter("Third question")
        app.shows("Done.", IDLE)
        assert "First answer" not in app.text + model.requests[-1].text and "need no network" in model.requests[-1].text
        app.enter("/sessions")
        app.shows("Which session?", "Do the task", "open here")
        app.enter("do the")
        app.shows("An older answer.")
        assert (
            "already running" in project.stride("resume", project.stride("sessions", "--json").json[-1]["session"]).err
        )


def test_no_text_steers_the_terminal_and_no_colour_is_none(project, model):
    tricks = "\x1b]0;title\a\x1b[2J\x9b31m &#27;[5m &#x202e; [bold red]tag[/] [@click=app.quit]x[/] Vec<T>"
    name = "[red]a\x1b[7mb.txt"
    model.script(
        say(f"*Look* {tricks}") + call("write", path=name, content=f"{tricks}\n") + call(tricks[:12]),
        call("checklist", items=[tricks]) + shell(r"printf 'out \033]52;c;eA==\a \233 \033P+q\033\\'; seq 90"),
        call("ask", question=tricks),
        say(
            "[link](https://example.com/x)\n\n```python\nimport os  # \x1b[1m\n```\n\n"
            "| a | b |\n|---|---|\n| 中文 | 2 |"
        ),
    )
    with Terminal(project, "--no-check", f"Print {tricks}", env={"NO_COLOR": "1"}, size=(120, 40)) as app:
        app.shows(
            "Your answer", LISTENING, "[bold red]tag[/] [@click=app.quit]x[/] Vec<T>", r"write [red]a\x1b[7mb.txt"
        )
        app.enter("Nothing")
        app.shows("https://example.com/x", "import os", "中文", IDLE)
        app.press(ctrl("o"))
        app.shows("│ 90")
        app.press(CTRL_HOME)
        app.shows("Longstride", "│ out")
        app.enter("/diff")
        app.shows("new file")
        app.quit()
        for sequence in (
            b"\x1b]0;",
            b"\x1b]52",
            b"\x1b]8;",
            b"\x1bP+q",
            b"\x1b[2J",
            b"\x1b[5m",
            "\x9b".encode(),
            "\u202e".encode(),
        ):
            assert sequence not in app.raw
        codes = {int(code) for found in re.findall(rb"\x1b\[([\d;]+)m", app.raw) for code in found.split(b";")}
        assert codes <= {0, 1, 2, 3, 4, 7, 39, 49}


def test_a_gate_left_by_a_headless_run_is_taken_up(project, model):
    assert project.run(edit("calc.py", "a - b", "a + b"), flags=("--mode", "ask")).outcome == "waiting"
    marker = f"sleep 601.{os.getpid()}"
    model.script(
        shell(f"touch free; {marker}", wait=0.2), raw({"error": {"message": "no such model"}}, 404), say("Back again.")
    )
    with Terminal(project, "-c") as app:
        app.shows("May the agent change calc.py?", "5. Switch to auto mode", LISTENING)
        app.press("5")
        app.shows("no such model", "Enter goes on")
        assert project.has("free") and app.lines[-1].startswith("  auto")
        app.press(ENTER)
        app.shows("Back again.", "1 job still running")
        app.enter("/jobs")
        app.shows("Stop which job?")
        assert processes_with(marker)
        app.press(ENTER)
        app.shows("Stopped job")
        assert not processes_with(marker)
        app.press(ctrl("c"))
        app.shows("again to quit")
        app.press(ctrl("c"))
        assert app.ends() == 0


def test_without_a_terminal_the_flags_say_what_to_do_and_textual_stays_unloaded(project, model):
    refused = project.stride()
    assert refused.code == 2 and "stride run TASK" in refused.err
    assert "Flags come after the command" in project.stride("-C", ".", "sessions").err
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    first = project.stride("-p", "--no-check", input=b"Say hello")
    assert (first.code, first.out) == (0, "Done.\n") and not re.search(r"\| +(textual|keyring)\b", first.err)
    assert project.stride("-c", "-p", "And again", "--json").result["steps"] == 2
