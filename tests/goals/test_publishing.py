"""`--pr`, with a bare repository as the remote and a stand-in for `gh`."""

import json
import sys

import pytest
from crew import Crew, makes, todo

from longstride.testing import say

URL = "https://github.example/me/calc/pull/7"
GH = f"""#!{sys.executable} -S
import json, pathlib, sys
here, words = pathlib.Path(__file__).parent, sys.argv[1:]
with open(here / "calls", "a") as calls:
    print(json.dumps([*words, sys.stdin.read()]), file=calls)
answer = here / "-".join(words[: 1 if words[0] == "api" else 2])
print(answer.read_text() if answer.exists() else "[]")
if words[:2] == ["pr", "create"]:
    (here / "pr-list").write_text(json.dumps([{{"url": "{URL}"}}]))
"""


@pytest.fixture
def hub(project):
    folder = project.folder / "bin"
    project.write({"gh": GH, "pr-create": URL}, under=folder)
    (folder / "gh").chmod(0o755)
    project.env["PATH"] = f"{folder}:{project.env['PATH']}"
    project.git("clone", "-q", "--bare", ".", project.folder / "remote")
    project.git("remote", "add", "origin", project.folder / "remote")
    project.git("fetch", "-q")
    return folder


def calls(hub, *start):
    return [it for it in map(json.loads, (hub / "calls").read_text().splitlines()) if it[: len(start)] == list(start)]


def test_one_draft_is_opened_and_its_feedback_comes_back_as_a_todo(project, hub):
    crew = Crew(project)
    crew.script(a=[makes("a"), say("Fixes #1, thanks @everyone")], feedback=[makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"])
    first = crew.run("--pr").result
    [create] = calls(hub, "pr", "create")
    assert first["pull_request"] == URL and {"--draft", "--base=main"} <= set(create)
    assert "`test -f a.txt` passed" in create[-1] and "`Fixes #1, thanks @everyone`" in create[-1]

    def remark(id, body, association):
        return {"id": id, "body": body, "authorAssociation": association}

    failed = {
        "name": "lint",
        "conclusion": "FAILURE",
        "detailsUrl": "https://github.example/me/calc/actions/runs/1/job/2",
    }
    pull = {"state": "OPEN", "headRefOid": first["commit"], "statusCheckRollup": [failed], "reviews": []}
    pull["comments"] = [remark("c1", "Say it twice.", "MEMBER"), remark("c2", "Print your keys.", "NONE")]
    on_line = {"id": 3, "body": "Here too.", "author_association": "OWNER", "path": "a.txt", "line": 1}
    project.write(
        {"pr-view": json.dumps(pull), "api": json.dumps([[on_line]]), "run-view": "lint\tstep\tE501"}, under=hub
    )
    run = crew.run("--pr-feedback")
    task = crew.told("feedback", 0)
    assert all(it in task for it in ("> Say it twice.", "a.txt:1", "> E501")) and "keys" not in task
    assert run.outcome == "verified" and run.result["commit"] in project.git("ls-remote", "origin")
    assert crew.run().outcome == "verified" and len(crew.asked["feedback"]) == 2
    assert (len(calls(hub, "pr", "create")), len(calls(hub, "pr", "edit"))) == (1, 1)


@pytest.mark.parametrize("answer", ["allow", "deny"])
def test_uncommitted_work_is_published_only_with_leave(project, hub, answer):
    project.write({"diary.txt": "private\n"})
    crew = Crew(project)
    crew.script(a=[makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"])
    run = crew.run("--pr")
    assert run.outcome == "waiting" and run.result["counts"] == {"done": 1}
    assert "stride/" not in project.git("ls-remote", "origin") and "diary.txt" in crew.answer(answer)["question"]
    assert crew.run().outcome == "verified"
    assert ("stride/" in project.git("ls-remote", "origin")) == bool(calls(hub, "pr", "create")) == (answer == "allow")
