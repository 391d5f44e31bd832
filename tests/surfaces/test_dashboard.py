import re
import shutil
import socket
import threading
from contextlib import suppress

import pytest
from crew import Crew, makes, plan, todo
from playwright.sync_api import expect, sync_playwright
from scratch import eventually
from served import Served

from longstride.testing import call, say, shell

HTML = "<img src=x onerror=alert(1)>"
REPLY = f"**Made** it. {HTML} [press](javascript:alert(1)) ![x](http://127.0.0.1:1/x.png) \x1b[2J \u202eevil"


class Wire:
    """A relay to the server, which can be cut."""

    def __init__(self, port):
        self._port, self._ends, self.is_up = port, [], True
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_up = False
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                self._ends += (ends := [near, socket.create_connection(("127.0.0.1", self._port))])
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.is_up:
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def page():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1100, "height": 700}, reduced_motion="reduce")
        page.set_default_timeout(90_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda it: "Failed to load" in it.text or faults.append(it.text))
        yield page
        browser.close()
    assert not faults


@pytest.mark.real
def test_a_goal_is_started_followed_answered_and_proved_in_a_browser(project, page):
    crew, served = Crew(project), Served(project)
    wire, keys, dropped, read = Wire(served.port), page.keyboard, threading.Event(), threading.Event()

    def once_dropped(_):
        dropped.wait(120)
        return say("Said while it was away.") + sum((call("read", path=f"{n}.py") for n in range(110)), makes("a"))

    def once_read(_):
        read.wait(120)
        return say(REPLY)

    crew.script(
        plan=[plan(todo("a", task=f"{HTML} TASK-a."), todo("b", "a"))],
        a=[
            call("write", path=f'{HTML}"\u202e.txt', content="<script>alert(1)</script>\x07\n"),
            once_dropped,
            once_read,
        ],
        b=[shell("echo c > b.txt", outside="To try"), shell("echo b > b.txt", outside=f"It needs {HTML}")],
    )
    page.goto(f"{wire.origin}/?token={served.token}")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(page.get_by_role("button", name="New")).to_be_visible()
    assert "token" not in page.url

    keys.press("n")
    keys.insert_text(f"Ship {HTML}")
    page.get_by_label("Checks").fill("test -f b.txt && echo all there")
    page.get_by_label("Show me the plan").press("Space")
    keys.press("Control+Enter")
    expect(page.locator("h1")).to_have_text(f"Ship {HTML}")
    expect(page.locator(".standing .badge")).to_have_text("paused")
    assert not crew.asked["a"]
    page.get_by_role("button", name="Resume").press("Enter")
    page.get_by_label("a, running").press("Enter")
    transcript = page.get_by_role("region", name="Transcript")
    expect(transcript).to_contain_text("write")

    # What came while the stream was down is more than a page. What was being typed stays.
    keys.press("m")
    keys.type("Be brief.")
    wire.cut()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    dropped.set()
    eventually(lambda: len(crew.asked["a"]) == 3)
    wire.is_up = True
    expect(transcript.locator(".call")).to_have_count(112)
    expect(transcript.get_by_text("Said while it was away.")).to_have_count(1)
    keys.press("Control+Enter")
    expect(page.get_by_label("Steer")).to_have_value("")
    crew.script(a=[say(REPLY)], plan=[plan()])
    read.set()
    expect(page.get_by_label("b, waiting")).to_be_visible()
    assert "Be brief." in crew.told("a") + crew.told("b", 0)

    reply = transcript.locator(".prose", has_text="Made").first
    expect(reply).to_contain_text(f"Made it. {HTML} [press](javascript:alert(1)) x (http://127.0.0.1:1/x.png)")
    expect(reply).to_contain_text("\\x1b[2J \\u202eevil")
    expect(reply.locator("strong")).to_have_text("Made")
    keys.press("Escape")
    keys.press("]")
    expect(page.locator(".file").first).to_contain_text(f'{HTML}"\\u202e.txt')
    expect(page.locator(".line.added").first).to_have_text("+<script>alert(1)</script>\\x07")
    assert not page.locator("main :is(img, script, a:not([href^='#/']))").count()

    for key in "gi":
        keys.press(key)
    expect(page).to_have_title("(1) Inbox · Longstride")
    page.get_by_role("button", name="Say why not").press("Enter")
    keys.type("Not c.")
    keys.press("Control+Enter")
    expect(page.locator(".gate")).to_contain_text(re.compile(f"run echo b > b.txt outside.*{re.escape(HTML)}"))
    expect(page.get_by_role("button", name="Allow", exact=True)).to_be_enabled()
    assert "Not c." in crew.told("b")
    for key in "ja":
        keys.press(key)
    page.get_by_role("link", name="verified").press("Enter")
    page.get_by_role("link", name="Proof").press("Enter")
    expect(page.locator(".proof")).to_contain_text(re.compile("proven.*test -f b.txt.*exit 0.*all there"))
    page.get_by_role("link", name="Timeline").press("Enter")
    expect(page.locator(".lane:not(.minor) strong")).to_contain_text(["effect", "delivery", "authority"])
    page.get_by_role("button", name="Apply…").press("Enter")
    keys.press("Enter")
    expect(page.get_by_text("Applied 3 files")).to_be_visible()
    assert project.read("b.txt") == "b\n"

    # A phone pairs by a code, only looks, and is put out when it is revoked.
    crew.new(*(todo(f"part-{n}", *[f"part-{n % 3}"] * (n > 2)) for n in range(300)))
    page.goto(f"{wire.origin}/#/devices")
    page.get_by_role("button", name="Code for read-only").click()
    code = page.locator(".code strong").inner_text()
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{served.origin}/#/work/{crew.id}", wait_until="commit")  # at this port the page has kept no token
    page.get_by_label("Pairing code").fill(code)
    page.wait_for_load_state()
    keys.press("Enter")
    page.get_by_role("button", name="Show 273 more").click()
    expect(page.locator(".node")).to_have_count(300)
    page.get_by_label("part-0, pending").press("ArrowDown")
    expect(page.get_by_label("part-2, pending")).to_be_focused()
    boxes = page.locator(".node").evaluate_all("all => all.map(it => it.getBoundingClientRect().toJSON())")
    assert len({(it["x"], it["y"]) for it in boxes}) == 300 and all(it["right"] < 390 for it in boxes)
    assert not page.locator("main .button, main textarea, .new").count()
    page.get_by_role("link", name="Spend").click()
    expect(page.get_by_role("cell", name="project")).to_be_visible()
    assert page.evaluate("() => document.documentElement.scrollWidth") == 390
    served.post(f"/devices/{served.get('/devices')['devices'][0]['id']}/revoke")
    expect(page.get_by_label("Pairing code")).to_be_visible()
    served.stop()
    wire.listener.close()


@pytest.mark.real
def test_a_ceiling_is_raised_and_a_todo_redone_in_a_browser(project, page):
    crew, served = Crew(project), Served(project)
    crew.script(a=[shell("true"), makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"])
    assert crew.run("--max-steps", 1).outcome == "out_of_budget"
    page.goto(f"{served.origin}/?token={served.token}#/work/{crew.id}/toString")
    expect(page.get_by_role("group", name="Todos")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Most steps").fill("50")
    page.keyboard.press("Enter")
    expect(page.locator(".standing .badge")).to_have_text("verified")

    crew.script(a=[makes("a")])
    page.get_by_label("a, done").click()
    page.get_by_role("button", name="Redo…").click()
    page.keyboard.type("Say it twice.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("dialog")).to_have_count(0)
    eventually(lambda: crew.read("a.txt") == "a\na\n")
    assert "Say it twice." in crew.asked["a"][-1].text
