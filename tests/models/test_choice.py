"""Naming a model, finding one, and what is known of it."""

import asyncio
import subprocess
import sys

import pytest

from longstride.errors import UsageError
from longstride.models.choice import Choice, NoModel, choose
from longstride.models.providers import PROVIDERS
from longstride.models.quirks import EFFORTS
from longstride.models.target import resolve
from longstride.policy import config
from longstride.settings import Settings
from longstride.surfaces.cli import options


def chosen(model=None, base_url=None, **environ):
    return asyncio.run(choose(model, base_url, environ))


def test_the_providers_letter_case_does_not_matter():
    assert chosen("OpenRouter/Qwen/Qwen3") == Choice("openrouter/Qwen/Qwen3", None, None)


@pytest.mark.parametrize(
    ("model", "base_url", "told"),
    [
        ("antropic/claude", None, "Did you mean anthropic/claude?"),
        ("google/gemini-4-neon", None, "Did you mean gemini/gemini-4-neon?"),
        ("gpt-6-sol", None, "Did you mean openai/gpt-6-sol?"),
        ("ollama/", None, "PROVIDER/NAME"),
        ("xyzzy/m", None, "The providers are anthropic, openai"),
        ("openai/a\nb", None, "control character"),
        ("compatible/m", None, "Pass --base-url"),
        ("azure/m", None, "AZURE_OPENAI_ENDPOINT"),
        ("compatible/m", "http://me:hunter2@host/v1", "must not hold a user or password"),
        *(
            ("compatible/m", url, "not an http or https URL")
            for url in (
                "localhost:8080/v1",
                "ftp://host",
                "http://",
                "http://host:port",
                "http://[::1",
                "http://a b",
                "http://a..b",
            )
        ),
    ],
)
def test_a_wrong_model_or_address_is_refused(model, base_url, told):
    with pytest.raises(UsageError) as caught:
        chosen(model, base_url)
    assert told in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("model", "base_url", "environ", "url"),
    [
        ("openai/m", None, {"OPENAI_BASE_URL": "https://gateway.test/v1/"}, "https://gateway.test/v1/x"),
        ("glm/m", None, {"ZAI_BASE_URL": "https://gateway.test/v4"}, "https://gateway.test/v4/x"),
        ("kimi/m", None, {"KIMI_BASE_URL": "https://gateway.test/v1"}, "https://gateway.test/v1/x"),
        ("qwen/m", None, {"DASHSCOPE_COMPATIBLE_BASE_URL": "https://gateway.test/v1"}, "https://gateway.test/v1/x"),
        ("ollama/m", None, {"OLLAMA_HOST": "ollama.com"}, "https://ollama.com/v1/x"),
        ("openai/m", "http://a.test/v1?v=1", {"OPENAI_BASE_URL": "https://b.test"}, "http://a.test/v1/x?v=1"),
        ("anthropic/m", "https://gateway.test/v1", {}, "https://gateway.test/x"),
        ("azure/m", None, {"AZURE_OPENAI_ENDPOINT": "https://me.test/"}, "https://me.test/openai/v1/x"),
        ("ollama/m", None, {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1/x"),
        ("ollama/m", None, {"OLLAMA_HOST": ":99"}, "http://127.0.0.1:99/v1/x"),
        ("ollama/m", None, {"OLLAMA_HOST": "https://box.test"}, "https://box.test/v1/x"),
    ],
)
def test_addresses(model, base_url, environ, url):
    assert resolve(model, base_url, environ).url("/x") == url


def test_with_no_model_a_key_decides(site):
    choice = chosen(GEMINI_API_KEY="secret", OPENAI_API_KEY="", OLLAMA_HOST=site({}))
    assert choice.model.startswith("gemini/") and choice.model in choice.note and "GEMINI_API_KEY" in choice.note


def test_no_key_is_guessed_for_a_base_url(site):
    with pytest.raises(NoModel, match="compatible/NAME"):
        chosen(None, site({}), ANTHROPIC_API_KEY="secret")


def ollama(site, *names):
    tags = [{"name": name, **({"remote_host": "https://far.test"} if "cloud" in name else {})} for name in names]
    show = {"capabilities": ["completion", "tools"]}
    return site({"/api/tags": {"models": tags}, "/api/show": lambda asked: show if "tools" in asked["model"] else {}})


def test_with_no_key_a_local_model_that_supports_tools(site):
    choice = chosen(OLLAMA_HOST=ollama(site, "embedder", "tools:cloud", "tools:7b").removeprefix("http://"))
    assert choice.model == "ollama/tools:7b" and "Ollama is running" in choice.note


def test_with_neither_three_lines_say_how_to_get_one(site):
    for host, told in [(ollama(site, "embedder"), "no model that supports tools"), (site({"/api/tags": 3}), "install")]:
        with pytest.raises(NoModel, match=told) as caught:
            chosen(OLLAMA_HOST=host)
        assert len(str(caught.value).splitlines()) == 3


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)
def test_every_provider_answers_at_every_effort(talk, provider):
    for effort in (None, *EFFORTS):
        chat = talk(f"{provider.name}/{provider.default_model or 'm'}", effort=effort)
        reply = chat.step()
    listed = bool(provider.default_model and provider.price_list)
    assert (reply.text, chat.model.priced(), reply.usage.cost_usd is not None) == ("Done.", listed, listed)


@pytest.mark.parametrize(
    ("name", "effort", "fields"),
    [
        ("compatible/m", None, {}),
        ("compatible/m", "xhigh", {"reasoning_effort": "xhigh"}),
        ("openai/gpt-6.2-astra", "none", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai/gpt-6.2-sol", None, {"reasoning": {"summary": "auto"}}),
        ("openai/gpt-5.2-chat-latest", "high", {}),
        ("openai/gpt-5.4", "max", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("openai/gpt-4.1", "high", {}),
        ("anthropic/claude-opus-5-5", "none", {"output_config": {"effort": "low"}}),
        ("anthropic/claude-opus-5-5", None, {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("anthropic/claude-sonnet-5-5", "none", {"thinking": {"type": "between_tools"}}),
        ("anthropic/claude-3-7-sonnet", "low", {"thinking": {"type": "enabled", "budget_tokens": 4000}}),
        ("openai/gpt-6.1-terra", "none", {"reasoning": {"effort": "none"}}),
        ("openai/gpt-5.5-pro", "low", {"reasoning": {"effort": "medium", "summary": "auto"}}),
        ("azure/o3", "max", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("qwen/qwen3.8-max", "max", {"reasoning_effort": "xhigh"}),
        ("glm/glm-5.2", "max", {"reasoning_effort": "max"}),
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 4000}}),
        ("deepseek/deepseek-flash", "none", {"thinking": {"type": "disabled"}, "max_tokens": 64_000}),
        ("deepseek/deepseek-flash", "medium", {"reasoning_effort": "high"}),
        ("qwen/qwen3.8-max", None, {"parallel_tool_calls": True}),
        ("qwen/qwen-plus", "minimal", {"enable_thinking": True}),
    ],
)
def test_effort_becomes_the_nearest_level_that_the_model_has(talk, server, name, effort, fields):
    talk(name).step()
    talk(name, effort=effort).step()
    assert server.requests[1].body == server.requests[0].body | fields


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("azure/m", ["prompt_cache_key"]),
        ("kimi/m", ["prompt_cache_key"]),
        ("openrouter/m", ["session_id"]),
        ("glm/m", []),
    ],
)
def test_a_provider_that_routes_by_conversation_is_told_which_it_is(talk, server, name, fields):
    talk(name).step()
    assert [field for field, value in server.requests[0].body.items() if value == "session-1"] == fields


@pytest.mark.parametrize("setting", [{"effort": "hard"}, {"retries": -1}, {"stall_seconds": 0}, {"context_window": 0}])
def test_a_wrong_setting_is_refused(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        config.with_options(Settings(), setting, {})


def test_the_flag_offers_every_effort_level():
    """It spells them out, so that `--help` need not load the settings."""
    flags = options.model(lambda: None).__click_params__
    assert next(flag.type.choices for flag in flags if flag.name == "effort") == EFFORTS


@pytest.mark.parametrize(
    ("name", "pages", "window"),
    [
        ("compatible/m", {}, 128_000),
        ("compatible/m", {"/v1/models": {"data": [3, {"id": "m", "max_model_len": "big"}]}, "/props": []}, 128_000),
        (
            "compatible/m",
            {"/v1/models": {"data": [{"id": "n", "max_model_len": 1}, {"id": "m", "max_model_len": 2}]}},
            2,
        ),
        ("compatible/m", {"/props": {"default_generation_settings": {"n_ctx": 4096}}}, 4096),
        ("ollama/m", {"/api/ps": {"models": [{"name": "m:latest", "context_length": 4096}]}}, 4096),
        ("ollama/m", {"/api/ps": {"models": []}, "/api/show": {"parameters": "top_k 3\nnum_ctx    8192"}}, 8192),
        ("anthropic/claude-haiku-4-5", {}, 200_000),
        ("anthropic/novel", {"/v1/models/novel": {"max_input_tokens": 2_000_000}}, 2_000_000),
    ],
)
def test_the_window(talk, site, name, pages, window):
    base_url = site(pages) + "/v1"
    told, overridden = talk(name, base_url=base_url), talk(name, base_url=base_url, context_window=999)
    assert (told.run(told.model.window()), told.run(overridden.model.window())) == (window, 999)


def test_ollama_is_asked_to_load_a_model_whose_window_it_cannot_tell_and_overrules_a_larger_setting(talk, site):
    loaded = []
    pages = {
        "/api/ps": lambda _: {"models": [{"name": f"{name}:latest", "context_length": 4096} for name in loaded]},
        "/api/generate": lambda asked: loaded.append(asked["model"]) or {"done_reason": "load"},
    }
    chat = talk("ollama/m", base_url=site(pages), context_window=32_000)
    assert (chat.run(chat.model.window()), loaded) == (32_000, [])
    assert chat.run(chat.model.window_for(10, answered_before=True)) == 4096 and chat.model.cuts_silently


def test_start_up_loads_only_what_it_needs(server):
    program = f"""
import asyncio, ssl, sys
import longstride.models.providers, longstride.testing
from longstride.models.choice import Choice
assert "httpx2" not in sys.modules
from longstride.models.client import Model
from longstride.models.conversation import Prompt, UserMessage
ssl.SSLContext.load_verify_locations = ssl.SSLContext.set_default_verify_paths = None

async def main():
    for name in ("openai/gpt-6.2-sol", "compatible/m"):
        model = Model(Choice(name, {server.base_url!r}, None), environ={{"OPENAI_API_KEY": "k"}})
        assert await model.window_for(1500, answered_before=False) is None
    await model.reply(Prompt("", [], [UserMessage("Hi")], "", bytes), on_text=len, on_retry=len)
    assert not model.priced() and await model.window() == 128_000
    await model.aclose()

asyncio.run(main())
assert not {{"genai_prices", "longstride.models.wires.messages"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
