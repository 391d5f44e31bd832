import json
import tomllib

from longstride.conventions import importing
from longstride.home import Home

CODEX = """\ufeffmodel = "any"\r
[mcp_servers.issues]\r
url = "https://issues.example/mcp"\r
bearer_token_env_var = "ISSUES_TOKEN"\r
http_headers = { X-Key = "secret-two" }\r
startup_timeout_sec = 20\r
disabled_tools = ["delete"]\r
[mcp_servers.off]\r
command = "off"\r
enabled = false\r
"""


def test_import_takes_over_once_and_overwrites_nothing(project):
    servers = {
        "docs.v2": {"type": "stdio", "command": "docs", "args": ["--port", 80], "env": {"KEY": "secret-one"}},
        "mine": {"command": "theirs"},
        "broken": {"command": ["secret-three"]},
    }
    projects = {
        str(project.root): {"mcpServers": {"db": {"command": "./db"}}},
        "/elsewhere": {"mcpServers": {"far": {"command": "far"}}},
    }
    project.write(
        {
            ".claude.json": json.dumps({"mcpServers": servers, "projects": projects}),
            ".claude/CLAUDE.md": "Be brief.\n@more.md\n",
            ".claude/more.md": "Be kind.",
            ".claude/commands/git/sync.md": "---\nallowed-tools: Bash(git:*)\n---\nSync $1",
            ".claude/commands/Review.md": "Theirs",
            "moved/config.toml": CODEX,
            "moved/AGENTS.md": "Use tabs.",
            "moved/prompts/plan.md": "Plan $ARGUMENTS",
            "moved/skills/pdf/SKILL.md": "---\ndescription: Forms\n---\nFill",
        },
        under=project.home,
    )
    project.env["CODEX_HOME"] = str(project.home / "moved")
    own = '# My settings\nmax_steps = 5  # enough\n\n[mcp_servers.mine]\ncommand = "ours"\n'
    project.write({"config.toml": own, "commands/review.md": "Ours"}, under=project.state)
    file = project.state / "config.toml"

    planned = project.stride("import", "--dry-run", "--json")
    assert file.read_text() == own and not (project.state / "AGENTS.md").exists()
    done = project.stride("import")

    assert {it["name"]: it["note"] for it in planned.json if not it["imported"]} == {
        "far": "it is for /elsewhere; run `stride import` there",
        "mine": "you have another of that name, which stays",
        "broken": "its settings are wrong (in the server `broken`, `command` is wrong. "
        "Expected `str | null`, got `array`)",
        "off": "it is turned off",
        "/review": "you have another of that name, which stays",
    }
    assert "Imported 8 of 13" in done.out and "left out: `disabled_tools`" in done.out
    assert "secret-" not in planned.out + done.out + done.err
    assert file.read_text().startswith(own) and file.stat().st_mode & 0o777 == 0o600
    headers = {"X-Key": "secret-two", "Authorization": "Bearer ${ISSUES_TOKEN}"}
    assert tomllib.loads(file.read_text())["mcp_servers"] == {
        "mine": {"command": "ours"},
        "db": {"command": "./db", "cwd": str(project.root)},
        "docs.v2": {"type": "stdio", "command": "docs", "args": ["--port", "80"], "env": {"KEY": "secret-one"}},
        "issues": {"url": "https://issues.example/mcp", "headers": headers, "start_timeout": 20},
    }
    assert (project.state / "AGENTS.md").read_text() == "Be brief.\nBe kind.\n\nUse tabs.\n"
    assert (project.state / "commands/review.md").read_text() == "Ours"
    assert (project.state / "commands/git/sync.md").exists() and (project.state / "skills/pdf/SKILL.md").exists()

    saved = file.read_bytes()
    again = importing.take_over(Home.find(project.env), project.root, project.env, dry_run=False)
    assert [it.note for it in again].count("it is there already") == 8 and file.read_bytes() == saved


def test_a_broken_file_of_one_program_does_not_stop_the_rest(project):
    moved = {".claude.json": '{"mcpServers": {"a": "secret-', "CLAUDE.md": "Theirs", "commands/a.md": "A"}
    project.write(moved, under=project.home / "moved")
    project.write({"AGENTS.md": "Ours"}, under=project.state)
    environ = project.env | {"CLAUDE_CONFIG_DIR": str(project.home / "moved")}
    broken, command, rules = importing.take_over(Home.find(environ), project.root, environ, dry_run=False)
    assert "cannot be read" in broken.note and "secret-" not in broken.note and command.imported
    assert "exists; copy in what you want" in rules.note and (project.state / "AGENTS.md").read_text() == "Ours"
