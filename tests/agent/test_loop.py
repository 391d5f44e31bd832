import itertools
import json

import pytest
from scratch import FIX, SUMS

from longstride.testing import call, edit, raw, say, shell


def chunks(*deltas, finish):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    return raw("".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n")


@pytest.mark.parametrize("provider", ["compatible", "openai", "anthropic"])
def test_a_false_claim_is_sent_back_and_a_true_one_verified(project, provider):
    project.env |= {"STRIDE_MODEL": f"{provider}/m", f"{provider.upper()}_API_KEY": "made-up-key"}
    project.env["STRIDE_BASE_URL"] = project.model.origin if provider == "anthropic" else project.model.base_url
    run = project.prove(say("All tests pass."), FIX, say("Fixed."), check=f"{SUMS} || ! echo add-$((2 + 3))-failed")
    assert (run.code, run.outcome, run.result["answer"], run.result["steps"]) == (0, "verified", "Fixed.", 3)
    assert "add-5-failed" in project.told(1)
    assert run.lines[0] == {"type": "session", "session": run.result["session"]}
    assert (run.result["usage"]["output_tokens"], run.result["usage"]["cost_usd"]) == (30, None)


def test_three_failed_claims_end_with_a_hand_off_and_a_resume_tries_again(project):
    run = project.prove(say("Done."), say("Done."), say("Done."), say("Known: the sign is wrong."))
    assert (run.code, run.outcome) == (1, "failed") and "test_add" in project.told(1) and len(project.told(1)) < 2500
    assert project.model.requests[-1].body["tool_choice"] == "none" and len(project.model.requests) == 4
    assert all(part in run.result["handoff"] for part in ("test_add", "Ruled out", "Try next", "the sign is wrong"))
    project.model.script(FIX)
    assert project.resume("--check", SUMS).outcome == "verified"


def test_failed_claims_with_changes_between_them_go_on(project):
    tries = [step for n in range(3) for step in (shell(f"echo {n} > note"), say("Done."))]
    assert project.prove(*tries, shell("touch wanted"), check="test -f wanted").outcome == "verified"


def test_a_repeated_call_gets_advice_the_third_time_and_ends_the_run_the_fifth(project):
    spellings = itertools.cycle(['{"command": "date +%S.%Ns; false"}', '{ "command":"date +%S.%Ns; false" }'])
    project.model.answer(lambda request: call("shell", next(spellings)))
    run = project.stride("run", "Work", "--json")
    assert run.outcome == "failed" and "same call 5 times" in run.result["reason"]
    assert ["another approach" in project.told(n) for n in range(1, 5)] == [False, False, True, True]
    assert "date +%S" in run.result["handoff"]


def test_the_same_test_run_after_each_new_edit_is_no_stall_but_going_back_and_forth_is(project):
    assert project.run(*(shell(f"echo {n} > note") + shell("false") for n in range(7))).outcome == "unverified"
    assert project.run(*[edit("calc.py", "-", "*"), edit("calc.py", "*", "-")] * 7).outcome == "failed"


def test_every_call_of_a_reply_is_answered_in_order(project):
    batch = call("read", path="calc.py") + call("search", pattern="zero") + call("reed") + call("read", '{"path": ')
    run = project.run(batch + shell("exit 4") + call("write", path="made", content="x") + call("read", "[1]"))
    statuses = [line["status"] for line in run.lines if line["type"] == "effect"]
    assert statuses == ["ok", "ok", "failed", "failed", "failed", "ok", "failed"]
    assert "the nearest is `read`" in project.told() and "Bad arguments" in project.told()


def test_a_final_answer_sent_as_a_call_is_the_answer(project):
    run = project.run(call("final_answer", answer="It subtracts."))
    assert (run.result["answer"], run.result["steps"]) == ("It subtracts.", 1)


def test_a_call_that_leaks_into_the_text_is_never_taken_for_done(project):
    leak = say('<tool_call>{"name": "shell", "arguments": {"command": "touch made"}}</tool_call>')
    assert project.run(leak, say("Sorry.")).result["answer"] == "Sorry." and "as text" in project.told()
    run = project.run(*[leak] * 9)
    assert run.outcome == "failed" and "does not support tools" in run.result["reason"] and not project.has("made")


def test_a_reply_cut_by_the_output_limit_is_neither_run_nor_an_answer(project):
    function = {"name": "shell", "arguments": '{"command": "touch made"}'}
    cut_call = chunks({"tool_calls": [{"index": 0, "id": "a", "function": function}]}, finish="length")
    run = project.run(cut_call, chunks({"content": "Half an ans"}, finish="length"), say("Whole."))
    assert run.result["answer"] == "Whole." and not project.has("made")
    assert project.told(1).startswith("[not run]") and "output limit" in project.told(2)


def test_invalid_unicode_from_any_side_does_not_poison_the_session(project):
    run = project.run(say("\ud800") + shell(r"touch $'caf\xe9' \ud800; ls"), call("read", path="."), say("Fine \udfff"))
    assert run.outcome == "unverified" and "caf\ufffd" in run.result["changed"]
    assert project.resume("--message", "More \udce9").outcome == "unverified"
    assert project.stride("show").code == 0


def test_the_first_request_is_small_and_later_ones_only_grow(project):
    project.write({"AGENTS.md": "Use tabs."})
    project.run(FIX, shell("git status"))
    project.write({"AGENTS.md": "Use spaces."})
    project.resume("--message", "Now prove it", "--check", SUMS)
    requests = project.model.requests
    assert requests[0].size < 6200
    for earlier, later in itertools.pairwise(requests):
        assert later.messages[: len(earlier.messages)] == earlier.messages and later.tools == earlier.tools
    assert SUMS in project.told() and project.told().endswith("Now prove it")


@pytest.mark.parametrize(("flag", "low", "high"), [("--max-steps", 2, 99), ("--max-tokens", 1500, 10**6)])
def test_a_ceiling_is_no_success_and_holds_until_it_is_raised(project, flag, low, high):
    run = project.run(*(shell(f"echo {n} >> log") for n in range(4)), flags=(flag, low))
    assert (run.code, run.outcome, run.result["answer"]) == (4, "out_of_budget", None) and flag in run.result["reason"]
    assert project.resume().result["steps"] == run.result["steps"] == 2
    assert project.resume(flag, high).outcome == "unverified" and project.read("log").split() == list("0123")


def test_the_time_ceiling_stops_a_command_in_mid_run(project):
    run = project.run(shell("sleep 7501", wait=3000), flags=("--max-time", "2s"))
    assert run.outcome == "out_of_budget"
    assert project.resume("--max-time", "1h").outcome == "unverified"


def test_the_cost_ceiling_holds_where_a_price_is_known_and_is_refused_where_not(project):
    assert "No price is known" in project.run(flags=("--max-cost", 1)).err
    project.env |= {"STRIDE_MODEL": "openai/gpt-5", "OPENAI_API_KEY": "made-up-key"}
    run = project.run(shell("true"), shell("true"), flags=("--max-cost", 0.0001))
    assert (run.outcome, run.result["steps"]) == ("out_of_budget", 1) and run.result["usage"]["cost_usd"] > 0.0001


def test_unverified_work_can_be_made_to_fail(project):
    run = project.run(flags=("--require-verified",))
    assert (run.code, run.outcome) == (1, "unverified")


@pytest.mark.real
@pytest.mark.xdist_group("ollama")
@pytest.mark.parametrize(("provider", "steps"), [("ollama", 2), ("openai", 1), ("anthropic", 1)])
def test_a_run_against_a_real_server(project, ollama, provider, steps):
    """That a result goes back on each wire is tested with the wires."""
    project.env[f"{provider.upper()}_API_KEY"] = "made-up-key"
    url = ollama.origin if provider == "anthropic" else ollama.base_url
    project.configure("retries = 1")
    flags = ("--model", f"{provider}/steered", "--base-url", url, "--no-check", "--max-steps", steps, "--json")
    run = project.stride("run", "Read calc.py", *flags)
    assert run.outcome in ("unverified", "out_of_budget"), run.result
    assert next(line["summary"] for line in run.lines if line["type"] == "effect") == "calc.py, lines 1-2 of 2"
    assert run.result["steps"] == steps and run.result["usage"]["input_tokens"] > 100
