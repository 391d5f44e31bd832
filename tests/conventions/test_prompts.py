from pathlib import Path

import pytest

from longstride.conventions import prompts
from longstride.home import Home
from longstride.workspace.place import Place


def found(project):
    problems = []
    return prompts.find(Place.find(project.root), Home.find(project.env), project.env, problems.append), problems


@pytest.mark.parametrize(
    ("template", "arguments", "message"),
    [
        ("Fix $ARGUMENTS now", ' issue "12" ', 'Fix issue "12" now'),
        ("Move $1 to $2.$3", "'my file' C:\\b", "Move my file to C:\\b."),
        ("Move $0 to $1", "a b", "Move a to b"),
        ("$ARGUMENTS[1], $ARGUMENTS[0]", "a b", "b, a"),
        ("Say $1 $2", "don't won't", "Say don't won't"),
        ("Open $FILE for $WHO in $HOME", 'FILE=a.py WHO="the user"', "Open a.py for the user in $HOME"),
        ("Say $1 and $2", "$2 \\1", "Say $2 and \\1"),
        ("Pay $100 or $1.50, keep $$1", "fast", "Pay $100 or $1.50, keep $1\n\nfast"),
        ("修复$ARGUMENTS的问题", "登录", "修复登录的问题"),
        ("Review the diff", "", "Review the diff"),
    ],
)
def test_arguments_fill_their_places_and_stay_text(template, arguments, message):
    assert prompts.PromptFile("x", "", "", Path("x.md"), template).expanded(arguments) == message


def test_commands_come_from_the_project_the_user_and_skills(project):
    project.write(
        {
            ".stride/commands/review.md": "# Review ours\nLook at $1",
            ".claude/commands/review.md": "Theirs",
            ".claude/Commands/git/Sync.MD": "\ufeff---\r\nDescription: Sync: all\r\n"
            "argument-hint: [a] [b]\r\n---\r\nGo\r\n",
            ".claude/commands/status.md": "---\nargument-hint: [file]\n---\nState: !`git status`",
            ".claude/commands/empty.md": "",
            ".claude/commands/notes.txt": "No command",
            ".agents/skills/ship/SKILL.md": "---\ndescription: Ship\n---\nRun ${CLAUDE_SKILL_DIR}/go.sh, which uses $1",
            ".agents/skills/lore/SKILL.md": "---\ndescription: Lore\nuser-invocable: false\n---\nOld",
        }
    )
    project.write({"commands/ship.md": "Mine", "commands/own.md": "Own"}, under=project.state)
    project.write({"key.md": "hidden"}, under=project.home)
    (project.root / ".claude/commands/leak.md").symlink_to(project.home / "key.md")
    (project.root / ".claude/commands/loop").symlink_to("loop")

    commands, problems = found(project)

    assert list(commands) == ["git:sync", "own", "review", "ship", "status"]
    assert (commands["review"].description, commands["review"].expanded("a")) == (
        "Review ours",
        "# Review ours\nLook at a",
    )
    sync = commands["git:sync"]
    assert (sync.description, sync.hint, sync.expanded("")) == ("Sync: all", "[a] [b]", "Go")
    assert commands["status"].hint == "[file]" and "First run each" in commands["status"].expanded("")
    assert f"Run {project.root}/.agents/skills/ship/go.sh, which uses $1" in commands["ship"].expanded("")
    assert problems == [
        "Skipped the command .claude/commands/empty.md: it has no text.",
        "Skipped the command .claude/commands/leak.md: it is a link that leads out of the workspace.",
    ]
