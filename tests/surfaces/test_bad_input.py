"""Wrong and oversized input to the dashboard and the app is refused in words, and neither fails."""

import json
import random
import socket
from contextlib import suppress

from crew import Crew, todo
from served import Served
from terminal import Terminal, ctrl

from longstride.errors import UsageError
from longstride.journal.blobs import Blobs
from longstride.journal.records import Call
from longstride.surfaces.tui import attachments, blocks, completion, paint
from longstride.surfaces.web import actions, prose, routes
from longstride.testing import say

NUMBER = "9" * 5000
PIECES = (
    *("@", '"', "'", "/", "~", "file://", "%00", ".png", " ", "\n", "\\", "[", "]", "(", "^", "-", ":", "`", "```"),
    *("*", "#", "|", "|-|", "> ", "1. ", "\t", "\r", "\x1b[31m", "\0", "\ud800", "漢", "\u0301", "\u2028", "[Image 1]"),
    *("@@ -1 +1 @@\n", f"@@ -{NUMBER} +1 @@\n", "+", "diff --git ", '{"name":', '{"code":', "}", "[1]"),
)


def answer_to_head(served, *lines):
    """To a request whose body never comes."""
    head = ["POST /api/v1/work HTTP/1.1", "Host: localhost", f"Authorization: Bearer {served.token}", *lines]
    with socket.create_connection(("127.0.0.1", served.port), timeout=20) as line:
        line.sendall("\r\n".join(head).encode())
        return line.recv(12).decode()


def test_the_dashboard_refuses_what_is_wrong_or_too_large(project):
    session, crew = project.run().result["session"], Crew(project)
    crew.new(todo("a"))
    (loop := project.folder / "loop").symlink_to("loop")
    served, here = Served(project), {"workspace": str(project.root), "task": "Do it"}

    def refusal(method, path, **more):
        response = served.send(method, path, **more)
        assert response.is_client_error, (path, more, response.text)
        return response.json()["error"]["message"]

    assert answer_to_head(served, f"Content-Length: {2**20 + 1}", "\r\n") == "HTTP/1.1 413"
    assert answer_to_head(served, f"Cookie: {'a' * 2**16}") == "HTTP/1.1 400"
    assert "4,096 bytes" in refusal("POST", "/pair", json={"code": "a", "name": "a" * 5000})
    assert "1 to 255" in refusal("POST", "/work", key="k" * 256, json=here)
    for more, words in (
        ({"checks": ["true"] * 1001}, "<= 1000 - at `$.checks`"),
        ({"checks": ["a" * 10_001]}, "<= 10000"),
        ({"checks": ["a" * 9999 + "\0"]}, "`$.checks[0]`"),
        ({"task": "a" * 1_000_001}, "1,000,000"),
        ({"workspace": "/" + "a" * 4096}, "<= 4096"),
        ({"workspace": str(loop)}, "Cannot work in"),
    ):
        assert words in refusal("POST", "/work", json=here | more)
    assert "Cannot work in" in refusal("GET", "/workflows", params={"workspace": "~nobody-of-this-name"})
    assert served.send("GET", "/me", headers={"Host": "[127.0.0.1]"}).is_success

    rng, wrong = random.Random(1), ("", "\0", "-1", "nan", NUMBER, "漢", "../a", "{}")
    for _ in range(150):
        work = rng.choice((session, crew.id, "%00", "漢"))
        if rng.random() < 0.5:
            query = {rng.choice(routes.Query.__struct_fields__): rng.choice(wrong)}
            view = rng.choice(("", "/transcript", "/diff", "/proof", "/todo", "/log", "/timeline"))
            assert served.send("GET", f"/work/{work}{view}", params=query).status_code in (200, 400, 404), query
        else:
            name, action = rng.choice([it for it in actions.OF_WORK.items() if it[1].__struct_fields__])
            body = {rng.choice(action.__struct_fields__): rng.choice((None, -1, 1e300, [], {"": ""}, "\ud800"))}
            assert refusal("POST", f"/work/{work}/{name}", content=json.dumps(body))
    assert served.get("/work")["total"] == 2 and served.stop().code == 130


def test_no_text_fails_the_parsers_of_the_app_or_of_a_reply(tmp_path):
    rng, images = random.Random(1), attachments.Attachments(Blobs(tmp_path))
    texts = ("".join(rng.choices(PIECES, k=rng.randint(1, 8))) for _ in range(400))
    for text in ("file://~%00.png", f"@@ -{NUMBER} +1 @@", *texts):
        width, call = rng.choice((20, 80)), Call("1", rng.choice(("use", "program", "workflow")), text)
        rows = [*paint.markdown(width, text[:200], streaming=False), *paint.diff(width, text)]
        rows += blocks.Effect(call).rows(width, opened=True, apart=False)
        assert not [row.text for row in rows if set(row.text) & set("\x1b\0\r\n\ud800")]
        assert json.dumps(prose.tree(text))
        completion.mentions(f"@{text[:300]}", ["a/b.py", "a/"], {"session:1": "a"}, tmp_path)
        with suppress(UsageError):
            assert images.pasted(text, tmp_path) == text and not images.of(text, tmp_path)


def test_the_app_refuses_what_is_wrong_or_too_large_and_goes_on(project):
    project.run(say("An answer."))
    with Terminal(project, "-c") as app:
        app.shows("An answer.")
        for start, pasted, words in (
            ("/undo ", NUMBER, "/undo takes a step's number"),
            ("/fork ", NUMBER, "/fork takes a step's number"),
            ("/mode ", "a" * 100_000, "The modes are"),
            ("/workflow ", "a" * 1_000_000, "The command has"),
        ):
            app.press(start)
            app.paste(pasted)
            app.enter("")
            app.shows(words)
        app.until(lambda: app.draft == "/workflow [Paste 4: 1,000,000 characters]", "the refused draft")
        app.press(ctrl("c"))
        app.quit()
