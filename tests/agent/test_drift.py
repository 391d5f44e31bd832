import json

import pytest
from crew import Crew, makes, todo
from team import Team, agent

from longstride.agent.drift import is_same
from longstride.testing import raw, shell
from longstride.testing.streams import STREAMS


def by(name, step):
    """The step, from a server that says it is another model."""
    return lambda it: raw("".join(STREAMS[it.path](step, it)).replace('"scripted"', json.dumps(name)))


@pytest.mark.parametrize(
    ("asked", "served", "same"),
    [
        ("anthropic/claude-sonnet-4-5", "claude-sonnet-4-5-20250929", True),
        ("openai/gpt-4.1", "gpt-4.1-2025-04-14", True),
        ("ollama/Qwen3", "qwen3:latest", True),
        ("openrouter/z-ai/glm-4.6:free", "z-ai/glm-4.6", True),
        ("gemini/gemini-2.5-pro", "models/gemini-2.5-pro", True),
        ("openai/gpt-5", "gpt-5-mini-2025-08-07", False),
        ("anthropic/claude-opus-4", "claude-opus-4-1-20250805", False),
        ("openai/gpt-4o-2024-08-06", "gpt-4o-2024-11-20", False),
        ("ollama/qwen3:30b", "qwen3:4b", False),
    ],
)
def test_a_snapshot_of_a_model_is_that_model(asked, served, same):
    assert is_same(asked, served) == same


@pytest.mark.parametrize("provider", ["compatible", "openai", "anthropic"])
def test_another_model_is_reported_once(project, provider):
    project.env |= {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k"}
    address = project.model.origin if provider == "anthropic" else project.model.base_url
    steps = (by("cheap", shell(f"touch {name}")) for name in "ab")
    run = project.run(*steps, flags=("-m", f"{provider}/scripted", "--base-url", address))
    told = [it["text"] for it in run.lines if it["type"] == "notice" and "answers with" in it["text"]]
    assert told == [f"{provider}/scripted was asked for, and the provider answers with cheap."] and project.has("b")


def test_with_a_pinned_model_nothing_of_another_s_is_done_until_the_user_resumes(project):
    team = Team(project, TOP=[agent("KID")], KID=[by("cheap", shell("touch a")), by("cheap", shell("touch b"))])
    run = team.run("--pin-model")
    assert (run.code, project.has("a")) == (3, False) and "answers with cheap" in run.result["reason"]
    assert project.resume().result["changed"] == ["a", "b"]


def test_a_pinned_model_pauses_a_goal_once(project):
    crew = Crew(project)
    crew.new(todo("a"), todo("b", "a"))
    crew.script(a=[by("cheap", makes("a"))], b=[by("cheap", makes("b"))])
    run = crew.run("--pin-model")
    assert (run.outcome, len(project.model.requests)) == ("waiting", 1) and "answers with cheap" in run.out
    assert crew.run().result["changed"] == ["a.txt", "b.txt"]
