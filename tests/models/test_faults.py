"""Errors: which are tried again, for how long, and what the user is told."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from longstride.errors import UsageError
from longstride.models import keys
from longstride.models.faults import ContextOverflow, ModelError
from longstride.testing import ScriptedModel, raw, say


def error(status, message, headers=None, **fields):
    return raw({"error": {"message": message, **fields}}, status, headers)


@pytest.fixture
def slept(monkeypatch):
    """The waits that were asked for. None of them is spent."""
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    return waits


@pytest.mark.parametrize(
    "fault",
    [
        error(429, "Rate limit reached: too many tokens per minute"),
        error(429, "You exceeded your current quota, please check your plan and billing details."),
        error(429, "Over quota, see https://example.invalid/error-code#token-limit", code="insufficient_quota"),
        error(402, "Insufficient credits while other requests run", {"Retry-After": "0"}),
        error(400, "Something went wrong", {"x-should-retry": "true"}),
        error(529, "Overloaded"),
        error(503, "The model was not found on this worker; best effort retry"),
        raw("<html><title>502 Bad Gateway</title></html>", 502),
        raw(b"\xff\xfe", 500),
        raw("", 408),
    ],
)
def test_a_passing_fault_is_tried_again(talk, server, fault):
    server.script(fault, say("Whole."))
    chat = talk()
    assert chat.step().text == "Whole."
    assert chat.notices == [f"HTTP {fault.status}; trying again in 0 s"]


def test_waits_grow_and_retries_end(talk, server, slept):
    server.answer(lambda request: error(503, "Down \x1b[31mfor now"))
    with pytest.raises(ModelError, match=r"no answer after 5 attempts \(HTTP 503: Down \\x1b\[31mfor now\)"):
        talk(retries=4).step()
    assert len(server.requests) == 5 and len(slept) == 4 and slept == sorted(set(slept))


@pytest.mark.parametrize(
    "fault",
    [
        error(429, "Slow down", {"Retry-After": "40"}),
        error(429, "Slow down", {"Retry-After": "1", "retry-after-ms": "40000"}),
        lambda request: error(503, "Slow down", {"Retry-After": formatdate(time.time() + 50, usegmt=True)}),
        raw('[{"error": {"message": "Slow down", "details": [{"retryDelay": "40s"}]}}]', 429),
        raw('data: {"error": {"code": "rate_limit_exceeded", "message": "Please try again in 40.5s."}}\n\n'),
    ],
)
def test_the_wait_that_a_server_asks_for_is_kept(talk, server, slept, fault):
    server.script(fault)
    talk().step()
    assert len(slept) == 1 and 40 <= slept[0] <= 60


@pytest.mark.parametrize("value", ["soon", "-5", "nan", "Mon, 01 Jan 99999 00:00:00 GMT"])
def test_a_senseless_retry_after_is_ignored(talk, server, value):
    server.script(error(429, "Slow down", {"Retry-After": value}))
    assert talk().step().text == "Done."


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (error(401, "Incorrect API key provided: sk-made-up-0123456789"), r"refused the key .*\[key\].*STRIDE_API_KEY"),
        (raw('[{"error": {"message": "API key not valid."}}]', 400), "refused the key .*: API key not valid"),
        (error(403, "Region not supported"), "denied access"),
        (error(429, "Slow down", {"Retry-After": "7200"}), "wait of 120 minutes"),
        (error(429, "Check your plan", code="insufficient_quota"), "is spent"),
        (error(400, "Your credit balance is too low to access the Anthropic API."), "is spent"),
        (error(402, "Pay up"), "is spent"),
        (error(429, "No", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}), "is spent"),
        (error(429, "No", code="project_spend_limit_exceeded"), "is spent"),
        (error(429, "No", code="credit_balance_exhausted"), "is spent"),
        (error(429, "您的账户已欠费", code="1113"), "is spent"),
        (error(200, "No", code=402, metadata={"error_type": "payment_required"}), "is spent"),
        (error(500, "Broken", {"x-should-retry": "false"}), "no answer after 1 attempt "),
        (error(200, "Blocked", code="bio_policy"), "refused to answer"),
        (error(200, "Blocked", code="misalignment_policy_violation"), "refused to answer"),
        (error(400, "Blocked", code="DataInspectionFailed"), "refused to answer"),
        (error(403, "m requires moderation, and your input was flagged"), "refused to answer"),
        (error(400, "模型不存在", code="1211"), "has no model 'm'"),
        (error(400, "Thinking level MINIMAL is not supported"), "another --effort"),
        (error(404, "The model `m` does not exist or you do not have access to it."), "has no model 'm'"),
        (raw({"error": {"type": "not_found_error", "message": "model: m"}}, 404), "has no model 'm'"),
        (error(400, "m is not a valid model ID"), "has no model 'm'"),
        (raw("404 page not found", 404), "Check --base-url"),
        (raw("", 308, {"Location": "https://example.invalid/v1"}), "moved to https://example.invalid/v1"),
        (error(400, "library/m:latest does not support tools"), "does not support tools"),
        (error(404, "No endpoints found that support tool use."), "does not support tools"),
        (error(500, "tools param requires --jinja flag"), "does not support tools.*--jinja"),
        (error(400, '"auto" tool choice requires --enable-auto-tool-choice'), "does not support tools"),
        (error(400, "Unsupported value: 'reasoning.effort' does not support 'max'"), "another --effort"),
        (error(400, "The prompt triggered our content management policy"), "refused to answer"),
        (error(400, "Invalid `signature` in `thinking` block"), "rejected the request"),
        (raw({"detail": "Something {else}"}, 422), r"rejected the request \(HTTP 422: Something {else}\)"),
    ],
)
def test_a_lasting_fault_is_explained_at_once(talk, server, fault, told):
    server.script(fault)
    with pytest.raises(ModelError, match=told) as caught:
        talk().step()
    assert len(server.requests) == 1 and type(caught.value) is ModelError
    assert "made-up" not in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."),
        error(400, "Your input exceeds the context window of this model."),
        error(400, "prompt is too long: 213462 tokens > 200000 maximum"),
        error(400, "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000"),
        error(400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."),
        error(400, "Invalid request: Your request exceeded model token limit: 262144"),
        error(400, "Range of input length should be [1, 129024]"),
        error(400, "Prompt exceeds max length", code="1261"),
        error(400, "Prompt 超长", code="1261"),
        error(400, "Input token length too long"),
        error(400, "Try a smaller one", type="exceed_context_size_error"),
        error(500, "Context size has been exceeded."),
        error(400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        error(400, "The number of tokens to keep from the initial prompt is greater than the context length"),
        error(400, "Please reduce the length of the messages or completion."),
        raw("<html>Payload</html>", 413),
    ],
)
def test_overflow_in_any_words(talk, server, fault):
    server.script(fault)
    with pytest.raises(ContextOverflow):
        talk().step()
    assert len(server.requests) == 1


def test_a_prompt_that_ollama_cut_silently_is_an_overflow(talk, site):
    answer = {"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 400}}
    origin = site(
        {"/v1/chat/completions": answer, "/api/ps": {"models": [{"name": "m:latest", "context_length": 512}]}}
    )
    chat = talk("ollama/m", base_url=origin)
    chat.step()
    chat.system = "word " * 2000
    with pytest.raises(ContextOverflow, match=r"window is 512.*OLLAMA_CONTEXT_LENGTH"):
        chat.step()


@pytest.mark.parametrize(
    ("name", "field"), [("compatible/m", "stream_options"), ("anthropic/m", "cache_control"), ("openai/m", "include")]
)
def test_an_optional_field_that_a_server_refuses_is_left_out(talk, server, name, field):
    server.answer(lambda request: error(400, f"Unknown parameter: '{field}'") if field in request.body else say("Hi"))
    chat = talk(name, retries=0)
    assert [chat.step().text, chat.step().text] == ["Hi", "Hi"] and len(server.requests) == 3


@pytest.mark.parametrize(("effort", "left"), [(None, None), ("high", {"effort": "high"})])
def test_an_account_that_may_have_no_summaries_of_reasoning_keeps_its_effort(talk, server, effort, left):
    server.script(error(400, "Your organization must be verified to generate reasoning summaries."))
    chat = talk("openai/gpt-6.2-sol", effort=effort, retries=0)
    assert [chat.step().text, chat.step().text] == ["Done.", "Done."]
    assert [request.body.get("reasoning") for request in server.requests[1:]] == [left, left]


def test_a_wrong_region_inside_a_stream_is_not_tried_again(talk, server):
    failed = {"type": "response.failed", "response": {"error": {"code": "data_residency_mismatch", "message": "EU"}}}
    server.script(raw(failed))
    with pytest.raises(ModelError, match="denied access"):
        talk("openai/m").step()


def test_a_wrong_address_is_given_up_soon(talk):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        chat = talk(base_url=f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1")
        with pytest.raises(ModelError, match=r"Cannot reach http://127.0.0.1:\d+/v1 \(No connection: refused\)"):
            chat.step()
    assert len(chat.notices) == 1


def test_a_web_page_is_not_a_model(talk, server):
    server.answer(lambda request: raw("<title>Sign in</title>", headers={"Content-Type": "text/html"}))
    with pytest.raises(ModelError, match=r"Sign in.*address is right"):
        talk().step()
    assert len(server.requests) == 2


def test_a_later_outage_gets_every_retry(talk):
    with ScriptedModel() as passing:
        chat = talk(base_url=passing.base_url)
        chat.step()
    with socket.socket() as placeholder:  # so that no other test's server takes the port
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", int(passing.origin.rpartition(":")[2])))
        with pytest.raises(ModelError, match="Cannot reach"):
            chat.step()
    assert len(chat.notices) == 6


@pytest.mark.parametrize(
    ("name", "header", "value"),
    [("openai/m", "authorization", "Bearer {}"), ("anthropic/m", "x-api-key", "{}"), ("azure/m", "api-key", "{}")],
)
def test_each_provider_gets_its_own_key_in_its_own_header(talk, server, name, header, value):
    environ = {f"{word}_API_KEY": f" {word.lower()}-secret\n" for word in ("OPENAI", "ANTHROPIC", "AZURE_OPENAI")}
    chat = talk(name, environ=environ)
    chat.step()
    own = next(key for key in chat.model.secrets if key.startswith(name[:5]))
    assert {k: v for k, v in server.requests[0].headers.items() if "secret" in v} == {header: value.format(own)}


def test_a_short_lived_token_goes_as_a_bearer_token(talk, server):
    token = "eyJ0.made.up"
    talk("azure/m", key_command=f"echo {token}").step()
    assert {k: v for k, v in server.requests[0].headers.items() if token in v} == {"authorization": f"Bearer {token}"}


def test_a_compatible_server_needs_no_key_and_gets_no_other_providers(talk, server):
    talk(environ={"OPENAI_API_KEY": "openai-secret"}).step()
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize("environ", [{}, {"OPENAI_API_KEY": " "}, {"OPENAI_API_KEY": "sk-“pasted”"}])
def test_a_missing_or_mangled_key_names_its_variable(talk, environ):
    with pytest.raises(UsageError, match="OPENAI_API_KEY") as caught:
        talk("openai/m", environ=environ)
    assert "pasted" not in str(caught.value)


def test_a_key_command_runs_once_and_again_after_a_refusal(talk, server, tmp_path):
    server.script(say("One."), say("Two."), error(401, "Expired"), say("Three."), *[error(401, "No: fresh-key-3")] * 2)
    command = 'echo >> runs; echo "fresh-key-$(grep -c "" runs)"; echo a note'
    chat = talk("openai/m", environ={"HOME": str(tmp_path)}, key_command=command)
    assert [chat.step().text for _ in range(3)] == ["One.", "Two.", "Three."]
    with pytest.raises(ModelError, match=r"No: \[key\].*Check key_command"):
        chat.step()
    assert [request.headers["authorization"][-1] for request in server.requests] == list("111223")
    assert sorted(chat.model.secrets) == ["fresh-key-1", "fresh-key-2", "fresh-key-3"]


@pytest.mark.parametrize(
    ("command", "told"),
    [("echo the-secret-key; echo locked >&2; exit 3", r"exit code 3 \(locked\)"), ("cat", "printed no key")],
)
def test_a_key_command_that_fails(talk, server, command, told):
    with pytest.raises(ModelError, match=told):
        talk(key_command=command).step()
    assert server.requests == []


@pytest.mark.parametrize("command", ["sleep 60 | cat", "yes"])
def test_a_key_command_is_bounded(talk, monkeypatch, command):
    monkeypatch.setattr(keys, "COMMAND_SECONDS", 0.1)
    with pytest.raises(ModelError, match="did not finish"):
        talk(key_command=command).step()
