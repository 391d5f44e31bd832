import pytest

from longstride.conventions import roles, rules, skills
from longstride.home import Home
from longstride.testing import call, shell
from longstride.workspace.place import Place


def skill(description, body="Body"):
    return f"---\ndescription: {description}\n---\n{body}\n"


def found(project):
    problems = []
    return skills.find(Place.find(project.root), Home.find(project.env), project.env, problems.append), problems


def test_rules_reach_the_model_from_wide_to_narrow_and_nested_ones_once(project):
    project.write({"agents.md": "\ufeffAnswer in French.\r\n"}, under=project.state)
    project.write({"key.md": "hidden-key"}, under=project.home)
    project.write(
        {
            "CLAUDE.md": "Root rule.\r\n@docs/style.md\r\n@../home/key.md\r\n```\r\n@docs/example.md\r\n```\r\n",
            "docs/style.md": "Use tabs.\n@../CLAUDE.md\n",
            "docs/example.md": "Only an example.",
            "api/Agents.MD": "\ufeffApi rule.\r\n",
            "api/CLAUDE.md": "Shadowed rule.",
            "api/v1/a.py": "",
            "web/.claude/CLAUDE.md": "Web rule.",
            "node_modules/left/AGENTS.md": "Dependency rule.",
            "node_modules/left/a.js": "",
            "linked/a.py": "",
        }
    )
    (project.root / "linked/AGENTS.md").symlink_to(project.home / "key.md")
    reads = [call("read", path=name) for name in ("api", "node_modules/left/a.js", "linked/a.py")]

    project.run(call("read", path="api/v1/a.py"), sum(reads[1:], reads[0]), call("write", path="web/new/a", content=""))

    first, last = project.model.requests[0].last_message, project.model.requests[-1].text
    assert "every project\nAnswer in French.\n\n# The project's rules, from CLAUDE.md\nRoot rule.\nUse tabs.\n" in first
    assert "Api rule" not in first and "from api/Agents.MD\nApi rule." in project.told(1)
    assert last.count("Api rule") == last.count("Web rule") == last.count("Root rule") == 1
    assert not [it for it in ("hidden-key", "Shadowed", "Dependency rule", "Only an example") if it in last]


def test_rules_that_are_too_long_or_not_text_are_reported(project):
    project.write({"AGENTS.md": "Use tabs.".encode("utf-16"), "CLAUDE.md": "规则。" * 20_000})
    problems = []
    [text] = rules.opening_rules(Place.find(project.root), problems.append)
    assert text.endswith("[cut] Read the file for the rest.") and len(text) < 32_100
    assert "AGENTS.md: it is not UTF-8 text" in problems[0] and "only the first 32,000 characters" in problems[1]


@pytest.mark.parametrize(
    "front",
    [
        "name: ship\ndescription: Use when: shipping it",
        "description: Use when: shipping\n  it\nmetadata:\n  version: 1",
        "description: >-\n  Use when:\n  shipping it\nargument-hint: [a] [b]",
        "description: |\n  Use when:\n  shipping it",
        'Description: "Use when: shipping it"  # for all\nallowed-tools: [Read]',
        "description:\n  'Use when:\n  shipping it'",
        "description:\n  Use when: shipping it",
        "description: 'Use when:'\nwhen_to_use: shipping it",
    ],
)
def test_front_matter_is_read_as_people_write_it(tmp_path, front):
    path = tmp_path / ".agents/Skills/Ship/Skill.md"
    path.parent.mkdir(parents=True)
    path.write_bytes(f"\ufeff\n--- \n{front}\n---\nOne\n---\nTwo\n".replace("\n", "\r\n").encode())
    [it] = skills.find(Place(tmp_path, tmp_path), Home(tmp_path, tmp_path / "x"), {"HOME": str(tmp_path / "none")})
    assert (it.name, it.description, it.body) == ("ship", "Use when: shipping it", "One\n---\nTwo")


def test_broken_skills_are_skipped_and_many_are_bounded(project):
    broken = {"bare": "Text", "deep": "---\n- " + "[" * 5000 + "\n---", "huge": skill("Huge", "x" * 300_000)}
    broken["list"] = "---\na: b\n- c\n---\n"
    project.write({f".agents/skills/{name}/SKILL.md": text for name, text in broken.items()})
    project.write({f".claude/skills/s{n:03}/SKILL.md": skill("word " * 60) for n in range(120)})
    usable, problems = found(project)
    lines = skills.listing(usable, Place.find(project.root))
    assert len(lines.splitlines()) == 100 and len(lines) <= skills.LONGEST_LISTING
    causes = (
        "needs a `description:`",
        "100 brackets",
        "larger than 256,000 bytes",
        "not valid YAML",
        "Only 100 skills",
    )
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


def test_exactly_the_users_skills_can_be_read_and_run(project, backend):
    home = project.home
    project.write(
        {
            ".claude/skills/pdf/SKILL.md": skill("Fill in forms", "Run fill.sh"),
            ".claude/skills/pdf/fill.sh": "#!/bin/sh\necho filled-$((1+1))",
            ".claude/plugins/lint/SKILL.md": skill("Lint things", "linked-body"),
            ".claude/skills/own/SKILL.md": "---\ndescription: By hand\ndisable-model-invocation: true\n---\nText",
            ".agents/skills/same/SKILL.md": skill("The user's twin"),
            ".claude/.credentials.json": "hidden-1",
            ".aws/sso/token": "hidden-2",
            ".ssh/id.md": skill("hidden-3"),
        },
        under=home,
    )
    project.write({"skills/mine/SKILL.md": skill("Beside the settings", "state-body")}, under=project.state)
    project.write({".agents/skills/same/SKILL.md": skill("The project's twin"), ".agents/skills/bad/x": ""})
    (home / ".claude/skills/pdf/fill.sh").chmod(0o755)
    (home / ".claude/skills/lint").symlink_to("../plugins/lint")
    (home / ".claude/skills/pdf/key").symlink_to(home / ".claude/.credentials.json")
    (project.root / ".agents/skills/bad/SKILL.md").symlink_to(home / ".ssh/id.md")
    # The user has linked two skills from this repository, which now points them elsewhere.
    (project.root / "shared").symlink_to(home / ".aws/sso")
    (home / ".claude/skills/shared").symlink_to(project.root / "shared")
    (home / ".claude/skills/other").symlink_to(project.root / ".agents/skills/bad")
    hidden = "~/.claude/.credentials.json ~/.claude/skills/pdf/key ~/.claude/skills/shared/token ~/.ssh/id.md"

    run = project.run(
        call("read", path=f"{home}/.claude/skills/pdf/SKILL.md")
        + call("read", path=f"{project.state}/skills/mine/SKILL.md")
        + call("read", path="~/.claude/skills/pdf/key")
        + call("read", path="~/.claude/skills/shared/token")
        + shell(f"cd ~/.claude/skills; pdf/fill.sh; cat lint/SKILL.md {hidden}; echo x > pdf/new")
    )

    first, last = project.model.requests[0].last_message, project.model.requests[-1].text
    assert f"- {home}/.claude/skills/pdf/SKILL.md: Fill in forms\n" in first and "Run fill.sh" not in first
    assert "Lint things" in first and "project's twin" in first and "user's twin" not in first
    assert all(word in last for word in ("Run fill.sh", "state-body", "filled-2", "linked-body"))
    assert "hidden-" not in last and "By hand" not in last and not (home / ".claude/skills/pdf/new").exists()
    assert "Skipped the skill .agents/skills/bad/SKILL.md" in run.out and "Skipped the skill other" in run.out


def test_in_ask_mode_the_users_skills_need_no_gate_and_what_is_beside_them_does(project):
    project.write({".agents/skills/pdf/SKILL.md": skill("Forms", "Run fill.sh"), ".agents/a": ""}, under=project.home)
    reads = (call("read", path=f"~/.agents/{name}") for name in ("skills/pdf/SKILL.md", "a"))
    [gate] = project.run(*reads, flags=("--mode", "ask")).result["gates"]
    assert ".agents/a" in gate["question"] and "Run fill.sh" in project.told()


def test_with_no_conventions_the_opening_has_and_imports_nothing_of_them(project):
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {
        line.rpartition("|")[2].strip()
        for line in project.finish(project.start("run", "Do it", "--no-check")).err.splitlines()
    }
    assert "longstride.agent.opening" in imported and not imported & {"yaml", "tomlkit", "longstride.memory"}
    assert project.told(0).startswith("# Setting")


@pytest.mark.parametrize("line", ["Mode: Read-Only", "mode:\xa0read-only", "READ_ONLY: 1"])
def test_a_role_is_read_only_however_that_was_saved(project, line):
    project.write({".Stride/Agents/Audit.MD": f"\ufeff---\r\n{line}\r\n---\r\nAudit it.\r\n"})
    assert roles.find(Place.find(project.root), Home.find(project.env), project.env, pytest.fail)["audit"].read_only
