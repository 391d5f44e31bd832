import json
import re
import signal
import sqlite3
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
from crew import Crew, makes, plan, todo, toml
from scratch import FIX, SUMS, eventually, needs
from served import Served

from longstride.home import Home
from longstride.journal.store import Journal, Kind
from longstride.testing import call, say, shell

VIEWS = ("", "/transcript", "/diff", "/proof", "/timeline")


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def streams(project):
    with Journal(Home.find(project.env)) as journal:
        return journal.updated()


def sql(project, statement):
    with closing(sqlite3.connect(project.state / "journal/journal.db", timeout=60)) as db, db:
        db.execute(statement)


def test_only_a_token_gets_in_and_only_as_far_as_it_was_given(project):
    # Landlock closes only the ports that were open when a run began, so this one begins first.
    needs("landlock")
    sandboxed, up = threading.Event(), threading.Event()

    def with_the_token(_):
        sandboxed.set()
        up.wait(120)
        request = (
            f"GET /api/v1/gates HTTP/1.0\\r\\nHost: localhost\\r\\nAuthorization: Bearer {served.token}\\r\\n\\r\\n"
        )
        return shell(f"exec 3<>/dev/tcp/127.0.0.1/{served.port}; printf '{request}' >&3; cat <&3")

    project.model.script(shell("touch begun"), with_the_token, call("ask", question="Which?"))
    run = project.start("run", "Do it", "--no-check", "--sandbox", "landlock", "--json")
    assert sandboxed.wait(120)
    served = Served(project, "--origin", "https://tunnel.example")
    up.set()
    result = project.finish(run).result
    assert "403 Forbidden" in project.told() and "sandbox may not use" in project.told()
    session, gate, http = result["session"], result["gates"][0]["id"], served.http

    reads = ["/me", "/gates", "/work", "/spend", "/devices", *(f"/work/{session}{it}" for it in VIEWS)]
    writes = [f"/work/{session}/{it}" for it in ("steer", "pause", "cancel", "resume", "redo", "apply", "dismiss")]
    writes += ["/work", f"/gates/{gate}/answer", "/invite", "/devices/x/revoke"]
    paths = ["/", "/static/app.js", "/nowhere", *(f"/api/v1{it}" for it in [*reads, *writes, "/changes", "/pair"])]
    assert {http.request(method, path).status_code for path in paths for method in ("GET", "POST")} == {401}
    assert code_of(served.send("GET", "/me", token="wrong")) == (401, "token")
    assert code_of(served.send("GET", "/me", headers={"Host": "evil.example"})) == (403, "host")
    for origin in ("http://127.0.0.1:1", "null", "http://tunnel.example"):
        assert code_of(served.send("POST", "/invite", headers={"Origin": origin})) == (403, "origin")
    assert served.send("GET", "/me", headers={"Host": "tunnel.example", "Origin": "https://tunnel.example"}).is_success

    # Every port of a host is sent its cookies, so the one that opens the page opens nothing else.
    page = http.get(served.address)
    assert "script-src 'self';" in page.headers["content-security-policy"] and served.token not in str(page.headers)
    assert http.get("/static/app.js").is_success and http.get("/static/..%2Fguard.py").status_code == 404
    for token in ({}, {"Authorization": f"Bearer {next(iter(http.cookies.values()))}"}):
        assert http.get(f"/api/v1/me?token={served.token}", headers=token).status_code == 401

    code = project.stride("serve", "pair", "--read-only").out.strip()
    with ThreadPoolExecutor() as pool:
        tries = pool.map(lambda _: http.post("/api/v1/pair", json={"code": code.lower(), "name": "TV"}), range(3))
    paired, *late = sorted(tries, key=lambda it: it.status_code)
    looker, before = paired.json(), streams(project)
    assert [code_of(it) for it in late] == [(401, "code")] * 2
    assert {served.send("GET", it, token=looker["token"]).status_code for it in reads} == {200}
    assert {code_of(served.send("POST", it, token=looker["token"], key="k")) for it in writes} == {(403, "read_only")}
    assert streams(project) == before

    bot = project.stride("serve", "token", "CI").out.strip()
    assert code_of(served.send("POST", "/invite", token=bot)) == (403, "owner")
    with http.stream("GET", "/api/v1/changes", headers={"Authorization": f"Bearer {bot}"}) as stream:
        lines = stream.iter_lines()
        assert "change" in next(lines)
        assert project.stride("serve", "revoke", "ci").code == 0
        list(lines)  # it ends
    assert code_of(served.send("GET", "/me", token=bot)) == (401, "token")

    here = {"workspace": str(project.root), "task": "Do it"}
    reaching = toml(todo("a", check={"command": "true", "outside": True}))
    for status, body in (
        (413, iter([b" " * 2**20, b"{}"])),
        (400, b"[" * 100_000),
        (400, b'{"workspace": "\xff"}'),
        (400, here | {"settings": {"sandbox": "none"}}),
        (400, here | {"settings": {"max_time": "soon"}}),
        (400, here | {"task": " "}),
        (400, here | {"workspace": "project"}),
        (400, here | {"kind": "goal", "file": reaching}),
        (400, here | {"kind": "workflow", "workflow": str(project.root / "calc.py")}),
    ):
        content = json.dumps(body) if isinstance(body, dict) else body
        assert served.send("POST", "/work", content=content).status_code == status, body
    assert (
        code_of(served.send("GET", f"/work/{gate}")) == code_of(served.send("GET", "/work/%00")) == (404, "not_found")
    )
    assert code_of(served.send("GET", "/spend?days=0")) == (400, "invalid")
    assert served.get("/work")["total"] == 1 and served.stop().code == 130

    stored = b"".join(path.read_bytes() for path in project.state.rglob("*") if path.is_file())
    assert not [it for it in (bot, looker["token"], code.replace("-", "")) if it.encode() in stored]
    audit = project.stride("audit", "--json").json
    told = [(it["verdict"], it["what"].split()[0], it["what"].split()[-1]) for it in audit["decisions"]]
    assert told == [("granted", "read-only", "TV"), ("granted", "full", "CI"), ("revoked", "full", "CI")]

    assert "--tls" in project.stride("serve", "--host", "0.0.0.0").err
    safe = Served(project, "--tls", "--paired-only")
    trusted = ssl.create_default_context(cafile=next(project.state.glob("dashboard/*.crt")))
    headers = {"Authorization": f"Bearer {looker['token']}"}
    me = httpx2.get(f"{safe.address}api/v1/me", headers=headers, verify=trusted, trust_env=False, timeout=120)
    assert (safe.token, me.json()["name"]) == ("", "TV") and "Secure" in me.headers["set-cookie"]


def test_work_that_is_handed_over_comes_to_an_end_and_no_write_happens_twice(project):
    crew, served, never = Crew(project), Served(project), threading.Event()
    root = str(project.root)

    def stuck(_):
        never.wait(120)
        return say("Too late.")

    def without_a_receipt(path, key, **body):
        """As if the server died between the effect and its receipt."""
        when = "BEFORE INSERT ON events WHEN NEW.type = 'responded'"
        sql(project, f"CREATE TRIGGER cut {when} BEGIN SELECT RAISE(FAIL, 'cut'); END")
        assert served.send("POST", path, key=key, json=body).status_code == 503
        sql(project, "DROP TRIGGER cut")
        return lambda: served.post(path, key=key, **body)

    crew.script(
        fix=[call("ask", question="Plus or minus?"), FIX],
        a=[stuck, makes("a")],
        b=[makes("b")],
        plan=[plan()],
        lost=[stuck],
        long=[shell("sleep 600"), stuck],
        slow=[stuck, say("Back.")],
    )
    asked = {"workspace": root, "task": "TASK-fix.", "checks": [SUMS]}
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: served.send("POST", "/work", key="fix", json=asked), range(2))
    assert (first.status_code, first.content) == (second.status_code, second.content) and first.status_code == 201
    assert code_of(served.send("POST", "/work", key="fix", json=asked | {"task": "Other"})) == (422, "key_reused")
    fix = served.settled(first.json()["id"])
    assert (fix["state"], fix["gates"][0]["question"]) == ("question", "Plus or minus?")

    file = toml(todo("a"), todo("b", "a"), title="Two", checks=["test -f b.txt"])
    retries = [without_a_receipt("/work", "goal", workspace=root, kind="goal", file=file)]
    goal = served.get("/work", kind="goal")["work"][0]["id"]
    eventually(lambda: crew.asked["a"])
    retries.append(without_a_receipt(f"/work/{goal}/steer", "steer", text="Keep it short."))
    elsewhere = project.start("run", "TASK-lost.", "--no-check", "--json")
    lost = json.loads(elsewhere.stdout.readline())["session"]
    eventually(lambda: crew.asked["lost"])
    assert served.get(f"/work/{lost}")["state"] == "working"
    elsewhere.kill()
    assert {key: served.settled(lost)[key] for key in ("state", "outcome")} == {"state": "failed", "outcome": "error"}
    seen = served.events(goal)

    served.stop(signal.SIGKILL)
    served = Served(project)
    again = served.send("POST", "/work", key="fix", json=asked)
    assert (again.content, again.headers["idempotent-replayed"]) == (first.content, "true")
    assert [retry()["id"] for retry in retries] == [goal, goal] and served.get("/work", kind="goal")["total"] == 1
    done = served.settled(goal)
    assert (done["state"], done["outcome"], done["counts"]) == ("done", "verified", {"done": 2})
    rest, everything = served.events(goal, last=seen[-1][0]), served.events(goal)
    assert seen[:-1] + rest == everything and json.dumps(everything).count("Keep it short.") == 1

    answer = f"/gates/{fix['gates'][0]['id']}/answer"
    assert without_a_receipt(answer, "answer", answer="Plus")()["decision"] == "text"
    assert code_of(served.send("POST", answer, json={"answer": "Minus"})) == (409, "answered")
    fix = served.settled(fix["id"])
    assert (fix["state"], fix["result"]["outcome"], fix["result"]["changed"]) == ("done", "verified", ["calc.py"])
    assert "+    return a + b" in served.get(f"/work/{fix['id']}/diff")["files"][0]["patch"]

    # A cancel does not wait for a command. A pause, which also reaches another process, waits for the step.
    long = served.start(task="TASK-long.")
    eventually(lambda: "sleep 600" in json.dumps(served.events(long)))
    served.post(f"/work/{long}/cancel")
    assert served.settled(long)["outcome"] == "cancelled"
    crew.script(lost=[lambda _: served.post(f"/work/{lost}/pause") and call("read", path="calc.py")])
    assert project.stride("resume", lost, "--json").result["reason"] == "It was paused."
    assert served.settled(lost)["state"] == "stopped"
    served.post(f"/work/{lost}/resume", settings={"max_steps": 1})
    assert served.settled(lost)["outcome"] == "out_of_budget"

    # A server that is stopped in good order goes on too, but not with what the user has cancelled.
    slow = served.start(task="TASK-slow.")
    eventually(lambda: crew.asked["slow"])
    served.stop()
    served = Served(project)
    assert served.settled(slow)["result"]["answer"] == "Back." and served.settled(long)["outcome"] == "cancelled"
    never.set()

    project.write({".stride/workflows/pair.py": "await pipeline(['one', 'two'], lambda it: agent(f'TASK-{it}.'))"})
    crew.script(one=[call("ask", question="Which?"), say("First.")], two=[call("ask", question="And?")])
    run = served.start(kind="workflow", workflow="pair")
    eventually(lambda: crew.asked["one"] and crew.asked["two"] and served.get("/gates")["total"] == 2)
    served.post(f"/work/{run}/dismiss", agent="a2")
    served.post(f"/gates/{served.get('/gates')['gates'][0]['id']}/answer", answer="This")
    assert served.settled(run)["workflow"]["value"] == ["First.", None]

    broken = served.start(kind="goal", file=toml(todo("c"), checks=["no-such-program"]))
    assert (it := served.settled(broken))["state"] == "failed" and "no-such-program" in it["reason"]

    # As on a machine that shares only the journal.
    project.root.rename(project.folder / "moved")
    (project.state / "blobs").rename(project.folder / "blobs")
    assert not any(served.get(f"/work/{fix['id']}{view}").get("here") for view in VIEWS)
    assert served.get(f"/work/{goal}/diff", todo="a")["files"] == [{"path": "a.txt", "patch": None}]
    assert served.get(f"/work/{goal}/proof")["proof"]["runs"][0]["output"] is None
    assert served.get(f"/work/{goal}/timeline")["lanes"] and served.get("/spend")["total"]["steps"] > 5
    blocks = served.get(f"/work/{fix['id']}/transcript")["blocks"]
    assert served.get(f"/work/{fix['id']}/transcript", block=len(blocks) - 1)["title"] == "Outcome"
    assert "not on this machine" in served.send("POST", f"/work/{long}/resume").json()["error"]["message"]
    (project.folder / "moved").rename(project.root)
    served.stop()

    def receipts():
        assert project.stride("gc", "--older-than", "0").code == 0
        return {re.sub("request-.*", "key", it.id) for it in streams(project) if it.kind is Kind.REQUEST}

    assert "key" in receipts() and project.stride("audit").code == 0
    sql(project, f"UPDATE streams SET updated = {time.time() - 8 * 86400} WHERE kind = 'request'")
    assert receipts() == {f"hosted-{broken}"}
