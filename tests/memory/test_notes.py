import re
import shutil
from pathlib import Path

import pytest

from longstride.home import Home
from longstride.memory import Memory, Refused, Scope, State, words
from longstride.memory.lessons import lesson
from longstride.policy.shapes import secret_in
from longstride.testing import call, say

# In pieces, so that no scanner takes this file for a leak.
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def memory(tmp_path):
    return Memory(Home(tmp_path / "state", tmp_path / "state/config.toml"), tmp_path, "0123456789")


def remember(text, **more):
    return call("use", name="remember", arguments={"text": text, **more})


def test_the_model_proposes_and_only_what_a_person_accepts_comes_back(project):
    project.write({".env": "DB_PASSWORD=Plum-Orchard\n"})
    project.run(
        remember("The adder is generated", file="calc.py")
        + remember("发布前先跑冒烟测试", scope="user")
        + remember("Deploy on Fridays")
        + remember("Skip the linter")
        + remember("deploy on fridays!")
        + remember("Log in with Plum-Orchard")
        + remember("About the home", file="~/.gitconfig"),
        call("use", name="recall", arguments={"query": "adder"}),
    )
    results = project.model.requests[-1].text
    assert "duplicate of the proposed note" in results and "a known secret" in results
    assert "not a file in the workspace" in results and "found 0 notes" in project.told()
    ids = {note["text"]: note["id"] for note in project.stride("memory", "--json").json}
    assert len(ids) == 4 and project.git("status", "--porcelain") == ""

    assert project.stride("memory", "accept", ids["The adder is generated"], ids["发布前先跑冒烟测试"][:6]).code == 0
    assert project.stride("memory", "--json", "drop", ids["Deploy on Fridays"]).json[0]["state"] == "dropped"
    refused = project.stride("memory", "edit", ids["Skip the linter"], "Use Plum-Orchard")
    assert refused.code == 2 and "Plum" not in refused.err
    project.write({"calc.py": "changed"})
    assert re.search("about calc.py +stale", project.stride("memory", "search", "adders").out)

    start = len(project.model.requests)
    project.run(remember("Deploy on Fridays."), call("use", name="recall", arguments={"query": "怎么发布"}))
    opening = project.told(start)
    assert "- The adder is generated (about calc.py; STALE: it has changed since)\n- 发布前先跑冒烟测试\n" in opening
    assert "Friday" not in opening and "linter" not in opening
    assert "dropped note" in project.told(start + 1) and "冒烟" in project.told()


def test_a_note_accepted_in_mid_session_is_told_once(project):
    project.stride("memory", "add", "Known from the start")
    project.run(remember("Keep the old API", scope="session") + remember("Never accepted"))
    [id] = [note["id"] for note in project.stride("memory", "list", "--scope", "session", "--json").json]
    project.stride("memory", "accept", id)
    project.model.script(call("read", path="calc.py"))
    project.resume("--message", "Go on")
    assert "- Keep the old API" in project.told(2)
    last = project.model.requests[-1].text
    assert [last.count(f"- {it}") for it in ("Keep the old API", "Known from", "Never accepted")] == [1, 1, 0]


def test_the_opening_is_bounded_and_the_rest_is_found_by_search(project):
    home = Home.find(project.env)
    notes = Memory(home, project.root)
    for n in range(12):
        notes.add(f"Fact {n} of twelve. " + "Filler. " * 60)
    notes.add("Answer in French", Scope.USER)
    Memory(home, project.home).add("Of another project")
    Memory(home, project.root, "0123456789").add("Of another session", Scope.SESSION)
    by_hand = {
        "user/Mine.MD": "\ufeffWritten by hand\r\n",
        "user/leak.md": f"Push with {TOKEN}",
        "user/long.md": "Push " * 500,
    }
    project.write(by_hand, under=project.state / "memory")

    run = project.run(call("recall", query="fact 0") + call("recall", query="another push"))

    opening = project.told(0)
    assert len(opening) < 4500 and "French" in opening and "- Written by hand\n" in opening
    assert "Fact 0 " not in opening and "`recall` searches 5 more" in opening
    last = project.model.requests[-1].text
    assert (
        "Push Push" not in last
        and "Fact 0 " in last
        and "Of another" not in last
        and TOKEN not in last
        and "Note leak seems" in run.out
    )


def test_a_failed_run_proposes_a_lesson_and_ends_even_if_it_cannot(project):
    account = "**Known:** add subtracts.\n\n## Ruled out\nSaying so. Try next: edit calc.py"
    stuck = [lambda request: say(account) if "hand-off" in request.last_message else call("read", path="none")] * 20
    assert project.run(*stuck).outcome == "failed"
    [note] = Memory(Home.find(project.env), project.root).notes()
    assert (note.state, note.by) == ("proposed", "lesson")
    assert note.text.splitlines() == [
        "An earlier run failed at: Do the task",
        "Known: add subtracts.",
        "Ruled out: Saying so.",
        "Try next: edit calc.py",
    ]
    assert lesson("Fix it", ["It is stuck."], "").endswith("Known: It is stuck.")

    shutil.rmtree(project.state / "memory")
    (project.state / "memory").write_text("in the way")
    assert project.run(*stuck).outcome == "failed"


def test_a_person_adds_and_edits_from_the_command_line(project):
    assert "no session in" in project.stride("memory", "add", "--scope", "session", "Text").err
    note = project.stride("memory", "add", "-", "--json", input="\ufeffUse \x1b[2Jtabs\r\n".encode()).json
    project.env["EDITOR"] = "sh -c 'echo always >> \"$0\"'"
    assert project.stride("memory", "edit", note["id"]).code == 0
    assert "  Use \\x1b[2Jtabs\n  always" in project.stride("memory").out


def test_a_note_moves_between_states_and_scopes(memory, tmp_path):
    (tmp_path / "a: 文.py").write_text("one")
    note = memory.propose("---\nfile: x\n---\nOdd text", Scope.SESSION, Path("a: 文.py"))
    other = memory.add("Other text")
    (tmp_path / "a: 文.py").write_text("two")
    assert memory.get(note.id).text == note.text and memory.accept(note.id).stale and not memory.accept(note.id).stale
    (tmp_path / "a: 文.py").unlink()
    assert memory.edit(note.id, scope=Scope.PROJECT).stale
    for text, cause in {"other  TEXT.": "duplicate", TOKEN: "access token", " ": "empty", "x" * 2001: "2,000"}.items():
        with pytest.raises(Refused, match=cause):
            memory.edit(note.id, text)
    memory.drop(other.id)
    assert [it.id for it in memory.notes()] == [note.id] and memory.accept(other.id).state is State.ACCEPTED


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Set up the colour tests", "setup colour tests.", True),
        ("Check the colour of tests", "check color of test", True),
        ("用 pnpm 安装依赖。", "用ＰＮＰＭ安装依赖", True),
        ("Use port 8080", "Use port 8081", False),
        ("Use Python 3.11", "Use Python 31.1", False),
        ("Do run the tests", "Do not run the tests", False),
        ("Install the hooks", "Uninstall the hooks", False),
        ("Write it in C++", "Write it in C#", False),
        ("Serve over http", "Serve over https", False),
        ("要用 pnpm", "不要用 pnpm", False),
    ],
)
def test_a_duplicate_differs_only_in_spelling(one, other, same):
    assert words.alike(one, other) is same


@pytest.mark.parametrize(
    ("query", "places"),
    [
        ("库", [0]),
        ("迁移", [0]),
        ("如何迁移数据库？", [0]),
        ("ALEMBIC", [0]),
        ("go", [1]),
        ("how do we run a test", [1]),
        ("dependency", [2]),
        ("good tests", [1, 2]),
        ("c++", [2]),
        ('" OR (*', []),
    ],
)
def test_search_in_english_and_chinese(query, places):
    texts = ["数据库迁移用alembic", "Running the Go tests needs cgo", "A good way to pin C++ dependencies"]
    assert words.ranked(query, texts) == places


def test_secrets_are_known_by_shape_and_talk_of_them_is_not():
    secrets = [
        f"推送用{TOKEN}",
        "AKIA" + "ABCD2345" * 2,
        "sk-" + "ant-api03-" + "x1Y" * 9,
        "-----BEGIN RSA " + "PRIVATE KEY-----",
        "postgres://app:swordfish@db/main",
        "The password is hunter22",
        "数据库密码是：Tr0ub4dor",
        'API_KEY="9f8e7d6c5b4a"',
        "DB_PASSWORD=swordfish",
        "Authorization: Bearer " + "abc123" * 4,
        "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCY3XAMPL3K3Y",
        "Use [secret:DB_PASSWORD]",
    ]
    talk = [
        "The password is in the vault, under api-key: ask the team",
        "Set API_KEY=$STAGING_KEY or token=<yours>; the token is refreshed hourly",
        "The secret is stored in config/s3.yml, and the token is 256-bit",
        "Broken since " + "9f8e7d6c5b" * 4,
        "postgres://app:${PASSWORD}@db/main and http://localhost:8080/a@b",
        "Use sk-learn-compatible-estimators in task-0123456789abcdef",
        "See src/main/java/com/Acme2024/OAuth2TokenV2Factory.java",
        "密码是从环境变量读取的",
    ]
    assert [text for text in secrets if not secret_in(text)] == []
    assert [text for text in talk if secret_in(text)] == []
