"""Sessions that outgrow their window: pointers, summaries, overflows and repeated reads."""

import asyncio
import itertools
import json
import os
import re
import sqlite3
import struct
import zlib

import pytest
from scratch import SUMS

from longstride.agent.observer import Observer
from longstride.agent.session import Session
from longstride.agent.sitting import Sitting
from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.store import Journal, Kind
from longstride.models.faults import reported
from longstride.models.tokens import tokens_in
from longstride.testing import call, raw, say, shell

SMALL = ("--context-window", 8000)
PROSE = "Nothing in this sentence matters, but it does take up room in the window. "


def wants_summary(request):
    return not request.tools or request.body.get("tool_choice") in ("none", {"type": "none"})


def play(project, *steps, summary=None, window=None):
    """Summaries use up no step. With a `window`, the server refuses what is larger, as a provider would."""
    rest = iter(steps)

    def answer(request):
        if window and request.size // 4 > window:
            return raw({"error": {"message": f"This model's maximum context length is {window} tokens."}}, 400)
        return (summary or say("So far, so good.")) if wants_summary(request) else next(rest, say("Done."))

    project.model.answer(answer)


def use(project, model):
    """The scripted server refuses a history that is not valid on its wire, so the tests spread over all three."""
    project.env |= {"STRIDE_MODEL": model, f"{model.partition('/')[0].upper()}_API_KEY": "made-up-key"}


def run(project, *flags):
    return project.stride("run", "Keep port 8123 free", "--json", "--no-check", *flags)


def pages(project, number):
    """Reads with bulky results, which pointers can stand for."""
    project.write({f"page{n}": f"mark-{n}-a\n" + f"{PROSE}\n" * 50 + f"mark-{n}-z\n" for n in range(number)})
    return [call("read", path=f"page{n}") for n in range(number)]


def musings(number, start=0):
    """The model's own words, which only a summary takes away."""
    return [say(f"Thought {n}. {PROSE * 50}") + call("search", pattern=f"x{n}x") for n in range(start, start + number)]


def summaries(project):
    return [request for request in project.model.requests if wants_summary(request)]


def largest(requests):
    return max(request.size for request in requests) // 4


def journal_of(project):
    with Journal(Home.find(project.env)) as journal:
        [stream] = journal.streams(Kind.SESSION)
        return stream, journal.read(stream.id)


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0\0")) + chunk(b"IEND", b"")


def follow(pattern):
    """Reads the pointer that comes after `pattern` in the request."""
    return lambda request: call("read", path=re.search(pattern + r".*?(output:\d+)", request.text)[1])


def test_results_arguments_and_images_become_pointers_that_read_follows_also_in_a_fork(project):
    project.configure("images = true")
    project.write({"dot.png": png()})
    write = call("write", path="made", content=f"{PROSE}\n" * 20 + "written-end")
    play(project, write + call("read", path="dot.png"), *pages(project, 8))
    assert run(project, *SMALL).outcome == "unverified"
    last = project.model.requests[-1].text
    assert not any(gone in last for gone in ("mark-0-z", "written-end", "image_url")) and "mark-7-z" in last
    assert not summaries(project) and largest(project.model.requests) < 8000 * 0.8

    fork = project.stride("fork", "--json").json["session"]
    play(project, follow("page0, lines"), follow("content_pruned"), follow("dot.png is an image"))
    assert project.resume(fork, "--message", "Look back", "--context-window", 99_000).outcome == "unverified"
    assert "mark-0-z" in project.told(-3) and "written-end" in project.told(-2)
    assert "image_url" in project.model.requests[-1].text


def test_a_large_window_is_pruned_rarely_and_the_prompt_only_grows_between(project):
    project.write({f"big{n}": f"{PROSE}\n" * 150 + f"mark-{n}-z" for n in range(24)})
    reads = [call("read", path=f"big{n}") for n in [*range(12), 0, *range(12, 24)]]
    project.run(*reads, flags=("--context-window", 1_000_000))
    histories = [request.messages for request in project.model.requests]
    edits = sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(histories))
    assert 2 <= edits <= 3 and largest(project.model.requests) < 45_000
    last = project.model.requests[-1].text
    assert "mark-0-z" in last and "mark-12-z" not in last  # what the model came back for stays


def test_orders_survive_summaries_word_for_word(project):
    use(project, "anthropic/m")
    project.commit({"AGENTS.md": "Root rule.", "lib/AGENTS.md": "Nested rule.", "lib/a": "a"})
    listed = call("checklist", items=["[x] First thing", "[>] Second thing"])
    play(project, call("read", path="lib/a") + listed, call("ask", question="Which colour?"))
    assert run(project, *SMALL).outcome == "waiting"
    play(project)
    project.answer("mauve, 不要蓝色")
    play(project, shell("sleep 7901", wait=0), *musings(14), shell("sed -i 's/a - b/a + b/' calc.py"))
    result = project.resume("--message", "Never use tabs", "--check", SUMS).result
    last = project.model.requests[-1].text
    kept = ["port 8123", "Root rule.", "Nested rule.", "Which colour?", "mauve, 不要蓝色", "Never use tabs", SUMS]
    assert [it for it in [*kept, "[>] Second thing", "running: sleep 7901"] if last.count(it) != 1] == []
    assert "Thought 0." not in last and last.count("So far, so good.") == 1
    assert 2 <= len(summaries(project)) <= 5 and largest(project.model.requests) < 8000 * 0.9
    assert (result["outcome"], result["answer"], result["steps"]) == ("verified", "Done.", len(project.model.requests))
    assert result["usage"]["input_tokens"] == sum(request.size // 4 for request in project.model.requests)


def test_a_crash_at_a_summary_changes_no_prompt_and_makes_no_claim(project):
    play(project, *pages(project, 2), *musings(5))
    run(project, *SMALL)
    requests = list(project.model.requests)
    first = requests.index(summaries(project)[0])
    with sqlite3.connect(project.state / "journal/journal.db") as db:
        [(summary,)] = db.execute("SELECT min(seq) FROM events WHERE type = 'compacted'")
        db.execute("DELETE FROM events WHERE seq > ?", (summary,))
        db.execute("UPDATE streams SET length = ?1, hash = (SELECT hash FROM events WHERE seq = ?1)", (summary,))
    assert Session(*journal_of(project)).claim is None
    assert project.resume("--max-steps", first + 1).outcome == "out_of_budget"
    play(project, follow("Your summary stands"), say("The end."))
    assert project.resume("--max-steps", 99).result["answer"] == "The end."
    assert project.model.requests[len(requests)].data == requests[first + 1].data
    assert "page0" in project.told()


def test_results_larger_than_the_window_are_cut_to_fit_and_can_be_read_in_parts(project):
    project.write({f"{n}.txt": "".join(f"第{line}行：这是一句很长的中文。\n" for line in range(900)) for n in range(4)})

    def middle(request):
        output, limit = re.search(r"(output:\d+), or `read` it with a `limit` of (\d+)", request.last_message).groups()
        return call("read", path=output, offset=400, limit=int(limit))

    several = call("read", path="1.txt") + call("read", path="2.txt") + shell("echo small-$((1+1))") + shell("seq 9000")
    play(project, call("read", path="0.txt"), middle, several)
    assert run(project, *SMALL).outcome == "unverified"
    assert "第0行" in project.told(1) and "第400行" not in project.told(1)
    assert "第400行" in project.told(2) and "too large" not in project.told(2)
    assert "small-2" in project.told() and "9000" in project.told() and project.told().count("too large") == 3
    assert max(tokens_in(request.text) for request in project.model.requests) < 8000


def test_an_overflow_teaches_the_window_for_the_rest_of_the_session(project):
    use(project, "openai/m")
    play(project, *pages(project, 6), *musings(6), window=8000)
    assert run(project).outcome == "unverified"
    play(project, *musings(8, start=6), window=8000)
    assert project.resume("--message", "More").outcome == "unverified"
    assert sum(request.size // 4 > 8000 for request in project.model.requests) == 1


def test_a_change_to_a_smaller_window_summarises_in_parts_that_fit(project):
    play(project, *musings(16))
    run(project)
    before = len(project.model.requests)
    assert project.resume("--message", "Go on", "-m", "compatible/small", *SMALL).outcome == "unverified"
    requests = project.model.requests[before:]
    assert largest(requests) < 8000 and all(any(f"Thought {n}." in it.text for it in requests) for n in range(16))


def test_making_room_stops_when_it_does_not_help(project):
    too_long = raw({"error": {"message": "Please reduce the length of the messages."}}, 400)
    project.model.script(*musings(4), *[too_long] * 99)
    result = run(project).result
    assert result["outcome"] == "error" and "did not help" in result["reason"] and len(project.model.requests) < 12

    project.model.requests.clear()
    result = project.stride("run", PROSE * 500, "--json", *SMALL).result
    assert result["outcome"] == "error" and "kept word for word" in result["reason"] and not project.model.requests


def test_a_failed_summary_is_paid_for_and_loses_nothing(project):
    project.configure("retries = 0")
    play(project, *musings(9), summary=shell("touch ignored"))
    result = run(project, *SMALL).result
    assert result["outcome"] == "error" and "no usable summary" in result["reason"] and not project.has("ignored")
    assert result["steps"] == len(project.model.requests) and not summaries(project)[1].tools
    for summary, reason in ((say(""), "it was empty"), (raw("Down", 503), "503")):
        play(project, summary=summary)
        assert reason in project.resume().result["reason"]
    assert project.resume("--context-window", 99_000).outcome == "unverified"
    assert "Thought 0." in project.model.requests[-1].text


def test_the_user_can_ask_for_a_summary_between_turns(project, monkeypatch):
    monkeypatch.setattr(os, "environ", project.env)
    play(project, *musings(3), say("First answer."))

    async def sit():
        async with Sitting.new({"no_check": True}, cwd=project.root, observer=Observer(), attended=True) as sitting:
            await sitting.turn("Think")
            before = sitting.session.context_tokens
            assert before == pytest.approx(project.model.requests[-1].size / 4, abs=30)
            await sitting.compact("the lexer")
            assert sitting.session.context_tokens < before * 0.6
            with pytest.raises(UsageError, match="nothing new"):
                await sitting.compact()
            assert (await sitting.turn()).answer == "First answer."
            await sitting.turn("Next")

    asyncio.run(sit())
    [summary] = summaries(project)
    assert "the lexer" in summary.last_message and "First answer." in summary.text
    assert "Thought" not in project.model.requests[-1].text and project.told().endswith("Next")


@pytest.mark.parametrize(("name", "kept"), [("claude-opus-5-5", False), ("claude-haiku-4-5", True)])
def test_reasoning_goes_back_unchanged_unless_an_edit_before_it_voids_its_signature(project, name, kept):
    use(project, f"anthropic/{name}")

    def thinking(n):
        read = {"type": "tool_use", "id": f"c{n}", "name": "read", "input": {"path": f"page{n}"}}
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": f"sig-{n}-"}, read]
        events = [{"type": "content_block_start", "index": at, "content_block": it} for at, it in enumerate(blocks)]
        return raw("".join(f"data: {json.dumps(it)}\n\n" for it in [*events, {"type": "message_stop"}]))

    play(project, *map(thinking, range(len(pages(project, 6)))))
    assert run(project, *SMALL).outcome == "unverified"
    last = project.model.requests[-1].text
    assert "[pruned]" in last and "sig-0-" in last and "sig-5-" in last and ("sig-2-" in last) == kept


def test_a_call_id_that_was_summarised_away_does_not_bring_its_approval_back(project):
    def asks(question):
        function = {"name": "ask", "arguments": json.dumps({"question": question})}
        message = {"tool_calls": [{"id": "ask:0", "function": function}]}
        return raw({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    play(project, asks("Shall I tidy up?"), *musings(7))
    run(project, *SMALL)
    assert project.answer("yes").outcome == "unverified" and summaries(project)
    play(project, asks("Shall I delete it all?"))
    assert project.resume("--message", "More").outcome == "waiting"


def test_a_repeated_read_gets_a_pointer_then_a_refusal_until_the_file_changes_or_leaves_the_context(project):
    first, *others = pages(project, 8)
    again = call("read", path=str(project.root / "page0"), offset=1, limit=999)
    part = call("read", path="page0", tail=1)
    play(project, first + call("read", path="./page0"), again, part, shell("echo new >> page0"), first, *others, first)
    assert run(project, *SMALL).outcome == "unverified"
    assert project.told(1).count("mark-0-z") == 1 and "Unchanged" in project.told(1)
    assert project.told(2).startswith("[not run]") and "mark-0" not in project.told(2)
    assert all("mark-0-z" in project.told(n) for n in (3, 5, -1))


def test_rereading_for_ever_ends_the_run_however_it_is_spelt(project):
    project.model.answer(lambda request: call("read", path="./" * request.turn + "calc.py"))
    result = run(project).result
    assert (result["outcome"], result["steps"]) == ("failed", 6)


def test_it_can_all_be_turned_off(project):
    project.configure("compact = false")
    steps = pages(project, 9)
    play(project, steps[0], *steps, window=8000)
    result = run(project, *SMALL).result
    assert result["outcome"] == "error" and "does not fit" in result["reason"] and "mark-0-z" in project.told(2)
    assert not any(isinstance(it, ev.Pruned | ev.Compacted) for _, it in journal_of(project)[1])


@pytest.mark.parametrize(
    ("error", "window"),
    [
        ({"message": "This model's maximum context length is 8192 tokens. However, you requested 9000."}, 8192),
        ({"message": "prompt is too long: 213462 tokens > 200000 maximum"}, 200_000),
        ({"message": "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000"}, 200_000),
        (
            {"message": "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."},
            1048575,
        ),
        ({"message": "Your request exceeded model token limit: 262144 (requested: 270000)"}, 262_144),
        ({"message": "Range of input length should be [1, 129024]"}, 129_024),
        ({"message": "The decoder prompt (length 9000) is longer than the maximum model length of 8192."}, 8192),
        ({"message": "Input tokens exceed the configured limit of 272,000 tokens."}, 272_000),
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096}, 4096),
        ({"message": "Prompt exceeds max length", "code": "1261"}, None),
    ],
)
def test_the_window_is_read_from_a_refusal(error, window):
    assert reported(400, json.dumps({"error": error}), {}).window == window
