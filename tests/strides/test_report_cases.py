"""Cases that would take hours, or a crash, to run: their events are appended to a real journal under a set clock."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from longstride.agent.session import Reason
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal import store
from longstride.journal.records import (
    Call,
    CheckRun,
    Decision,
    FileIntent,
    Observation,
    Outcome,
    Permission,
    Proof,
    Reply,
    Status,
    Usage,
    Variant,
    Verdict,
)
from longstride.journal.records import TestStatus as Result
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.settings import Check, Mode, Settings
from longstride.strides import report
from longstride.surfaces import report_page, report_trend

HEAD = ge.Head("start", "commit", "start")
SETTINGS = Settings(model="compatible//home/me/small.gguf")


class Past:
    """Each event comes a second after the last. A number among them is a pause."""

    def __init__(self, journal):
        self.journal, self.now = journal, 1_800_000_000.0

    def add(self, stream, *events):
        for event in events:
            if isinstance(event, list):
                self.add(stream, *event)
            elif isinstance(event, int):
                self.now += event
            else:
                self.now += 1
                self.journal.append(stream, [event], after=None)
        return stream

    def session(self, *events, id=None, run=None, **owner):
        opening = ev.SessionStarted("/work", "/work", "", "", "", **owner), run or ev.RunStarted(SETTINGS)
        return self.add(Stream(id or new_id(), Kind.SESSION, "/work"), *opening, *events)

    def goal(self, *ids):
        created = ge.GoalCreated("/work", "/work", "b", ge.Terms(), todos=tuple(ge.Todo(it, "") for it in ids))
        return self.add(Stream(new_id(), Kind.GOAL, "/work"), created, ge.Began(1, None, HEAD, HEAD, "b"))

    def claim(self, goal, todo, *events):
        self.add(goal, ge.Claimed(todo, "runner", id := new_id()))
        return self.session(*events, id=id, goal=goal.id, todo=todo)

    def gate(self, session, decision, text=""):
        self.add(session, ev.Gated(id := new_id(), "call"))
        opened = ev.GateOpened(session.id, "/work", "May I?", (Permission("host", "example.com"),))
        self.add(Stream(id, Kind.GATE, "/work"), opened, 58, ev.GateAnswered(decision, text))

    def fields(self, stream):
        found = report.of(self.journal, stream)
        assert report_page.lines(found, "", 80)
        return found.fields

    def signals(self, stream):
        return [(it["kind"], it["reason"], it["count"]) for it in self.fields(stream)["signals"]]


@pytest.fixture
def past(tmp_path, monkeypatch):
    with Journal(Home.find({"STRIDE_HOME": str(tmp_path), "HOME": str(tmp_path)})) as journal:
        journal._db.execute("PRAGMA synchronous = OFF")
        made = Past(journal)
        monkeypatch.setattr(store, "time", SimpleNamespace(time=lambda: made.now))
        yield made


def replied(*names, cached=None, served=""):
    calls = tuple(Call(f"c{n}", name, "{}") for n, name in enumerate(names))
    return ev.Replied(Reply(calls=calls, usage=Usage(1000, cached, 10), served=served))


def read(call="c0"):
    return [ev.EffectStarted(call), ev.EffectEnded(call, Observation(Status.OK, "", seen=("/project/a", "old")))]


def edit(call="c0", path="/project/a"):
    started = ev.EffectStarted(call, new_id(), FileIntent(path, "old", "new"))
    return [started, ev.EffectEnded(call, Observation(Status.OK, "", seen=(path, "new")), new_id())]


def proof(verdict=Verdict.PROVEN, *, at_start=False, tests=(0, 0)):
    runs = [
        CheckRun("check", variant, "tree", "key", 0, 1, "", counts={Result.PASSED: passed})
        for variant, passed in zip((Variant.BASELINE, Variant.CURRENT), tests, strict=True)
    ]
    problems = ("It fails.",) * (verdict is Verdict.FAILING)
    return Proof("tree", verdict, runs=tuple(runs), problems=problems, passed_at_start=at_start)


def land(past, goal, todo, session, **how):
    past.add(goal, ge.Landed(todo, session.id, HEAD, "", proof(**how)))
    past.add(session, ev.RunEnded(Outcome.VERIFIED))


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([600], [("settlement_lag", "settled_late", 0)]),
        ([590], []),
        ([[replied("read"), *read()]] * 5, [("settlement_lag", "settled_late", 5)]),
        ([[replied("read"), *read()]] * 4, []),
        ([600, replied("edit"), edit()], []),
    ],
)
def test_settlement_lags_only_while_the_evidence_holds(past, after, expected):
    session = past.session(
        replied("edit"), edit(), ev.Proved(proof(), claim=False), after, ev.RunEnded(Outcome.VERIFIED)
    )
    assert past.signals(session) == expected
    assert past.fields(session)["observations"][0]["delivery"]["evidence_fresh"] is (after[1:2] != [replied("edit")])


@pytest.mark.parametrize(
    ("answers", "expected", "attention"),
    [
        ([(Decision.ONCE,)] * 2, [("authority_churn", "approval", 2)], 120),
        ([(Decision.ONCE,), (Decision.SESSION,), (Decision.ONCE,)], [], 180),
        ([(Decision.ONCE,), (Decision.WITHDRAWN,), (Decision.DENY, "(through a hook) No.")], [], 60),
    ],
)
def test_churn_takes_two_idle_interruptions_of_a_person_in_one_segment(past, answers, expected, attention):
    session = past.session(replied("shell"))
    for answer in answers:
        past.gate(session, *answer)
    assert past.signals(session) == expected
    assert past.fields(session)["metrics"]["authority"]["interventions"]["seconds"] == attention


@pytest.mark.parametrize(
    ("change", "told", "expected"),
    [
        (ge.Steered("Stop."), False, "steering"),
        (ge.Steered("Stop."), True, None),
        (ge.Planned(terms=ge.Terms(checks=(Check("other"),))), False, "terms"),
        (ge.Planned(terms=ge.Terms(title="Renamed")), False, None),
        (ge.Configured(ge.Options({"mode": "ask"})), False, "permissions"),
        (ge.Configured(ge.Options(jobs=1)), False, None),
    ],
)
def test_drift_is_work_by_an_agent_that_missed_a_change(past, change, told, expected):
    session = past.claim(goal := past.goal("a", "b"), "a", replied("read"), read())
    past.add(goal, change)
    past.add(session, [ev.UserSaid("Stop.", mailed=True)] * told, replied("edit"), edit())
    land(past, goal, "a", session)
    land(past, goal, "b", past.claim(goal, "b", replied("edit"), edit()))
    assert past.signals(goal) == [("authority_drift", expected, 2)] * bool(expected)


@pytest.mark.parametrize(("landings", "expected"), [(6, [("cadence_coupling", "slice_limit", 2)]), (7, [])])
def test_cadence_is_coupled_when_a_quarter_of_the_slices_end_by_the_clock(past, landings, expected):
    goal = past.goal("slow", *(ids := [f"t{n}" for n in range(landings)]))
    for why in (ge.Why.RETRY, ge.Why.FAILED):
        past.claim(goal, "slow", replied("edit"), edit(), ev.RunEnded(Outcome.OUT_OF_BUDGET))
        past.add(goal, ge.Released("slow", why, checkpoint=ge.Checkpoint()))
    for id in ids:
        land(past, goal, id, past.claim(goal, id, replied()))
    assert past.signals(goal) == expected
    fields = past.fields(goal)
    assert [it["action"] for it in fields["advice"]["wake_ups"][:3]] == ["continue", "escalate", "report"]
    assert fields["metrics"]["delivery"]["repeated_progress"]["tokens"] == 2020


@pytest.mark.parametrize(("reports", "expected"), [(1, []), (3, [("authority_churn", "report", 3)])])
def test_a_report_that_changes_no_authority_is_not_steering(past, reports, expected):
    session = past.claim(goal := past.goal("a", "b"), "a", replied("edit"))
    past.add(goal, [ge.Briefed("All is well.")] * reports)
    land(past, goal, "a", past.add(session, edit()))
    land(past, goal, "b", past.claim(goal, "b", replied()))
    assert past.signals(goal) == expected
    fields = past.fields(goal)
    assert len({it["authority"]["authority_snapshot_id"] for it in fields["observations"]}) == 1
    authority = fields["metrics"]["authority"]
    assert (authority["changed_authority"]["count"], authority["left_authority"]["outcome"]) == (0, {"report": reports})


def test_cuts_rest_on_what_was_shown_and_met(past):
    goal = past.goal("idle", "tested", "wide", "asks")
    land(past, goal, "idle", past.claim(goal, "idle", replied()), at_start=True)
    land(past, goal, "tested", past.claim(goal, "tested", replied()), at_start=True, tests=(3, 4))
    past.claim(goal, "wide", replied("edit"), edit(), ev.RunEnded(Outcome.CANCELLED))
    past.add(goal, ge.Released("wide", ge.Why.FAILED))
    halves = ge.Todo("left", ""), ge.Todo("right", "")
    past.add(goal, ge.Planned(halves, ("wide",), cause=ge.Cause.STUCK))
    past.gate(asks := past.claim(goal, "asks", replied("shell")), Decision.ONCE)  # before any work, so no turn in it
    land(past, goal, "asks", asks)
    past.add(goal, ge.Judged(proof()), ge.Redone(("asks",)))
    fields = past.fields(goal)
    assert fields["signals"] == []  # one idle landing, and an acceptance that passed
    assert {it["todo_id"]: (it["action"], it["reason"]) for it in fields["advice"]["todos"]} == {
        "idle": ("merge", "no_new_evidence"),
        "tested": ("keep", "new_evidence"),
        "wide": ("split", "direction_changed"),
        **dict.fromkeys(("asks", "left", "right"), ("keep", "not_settled")),
    }
    metrics = fields["metrics"]
    rates = {metrics["delivery"][f"{it}_todos"]["rate"] for it in ("split", "reopened", "superseded", "redundant")}
    assert (rates, metrics["authority"]["voided_by_steering"]["tokens"]) == ({0.167}, 1010)


def test_a_crash_is_an_interruption_and_a_second_start_a_replay(past):
    crash = [replied("read", "shell"), ev.EffectStarted("c0"), 5000, ev.RunStarted(SETTINGS), read()]
    twice = [ev.EffectStarted("c1", "tree")] * 2
    fields = past.fields(past.session(crash, twice))
    assert [
        (it["delivery"]["settlement_reason"], it["delivery"]["evidence_fresh"]) for it in fields["observations"]
    ] == [
        ("interrupted", None),
        (None, None),
    ]
    effect, whole = fields["metrics"]["effect"], fields["metrics"]["end_to_end"]
    assert (effect["replayed_effects"]["count"], effect["duplicated_effects"]["count"]) == (1, 1)
    assert (whole["time"]["seconds"], whole["lost_to_interruptions"]["tokens"]) == (6, 1010)


def test_a_trend_names_what_moved_what_changed_and_why_the_cache_missed(past):
    hit, miss = replied(cached=900), replied(cached=0)
    careful = [[replied("read", "edit", cached=900, served="big"), read(), edit("c1")] for _ in range(20)]
    hasty = [[replied("edit", cached=900, served="/models/tiny"), edit(path=f"/project/{n}")] for n in range(20)]
    causes = [
        [ev.Pruned((), 0, 0), miss, hit],
        [ev.SettingsChanged(Settings(model=SETTINGS.model, mode=Mode.ASK)), miss],
        [400, ev.UserSaid("More."), miss, miss],
        [400, hit, ev.RunEnded(Outcome.UNVERIFIED)],
    ]
    past.session(replied("read"), read())  # of an old version, and a provider that tells nothing of its cache
    past.add(None, 86400)
    session = past.session(miss, careful, run=ev.RunStarted(SETTINGS, version="1", prompt="p1", tools="t"))
    past.add(session, 86400, ev.RunStarted(SETTINGS, version="2", prompt="p2", tools="t"), miss, hasty, causes)
    past.add(session, 86400, ev.RunStarted(Settings(model=SETTINGS.model, mode=Mode.ASK), 0, "2", "p2", "t"))
    past.add(
        session,
        replied("read"),
        read(),
        ev.RuntimeSaid("", Reason.ADVICE),
        replied(),
        ev.Proved(proof(Verdict.FAILING)),
    )
    no_claims = [[replied(), ev.RuntimeSaid("", it)] for it in (Reason.CUT, Reason.LEAK, Reason.FORM)]
    past.add(session, no_claims, ev.RuntimeSaid("", Reason.HANDOFF), replied())
    old, good, bad, last = rows = report.of_period(past.journal, 0, None).trend
    assert (old["setup"]["version"], old["cache"]["hits"], good["changed"]) == (None, None, {})
    assert (good["read_to_edit"], good["edits_without_read"], good["cache"]["misses"]) == (1, 0, {"first_request": 1})
    assert bad["changed"] == {"version": ["1", "2"], "prompt": ["p1", "p2"], "served": ["big", "tiny"]}
    assert bad["moved"] == {"read_to_edit": "down", "edits_without_read": "up"}
    assert bad["cache"]["misses"] == dict.fromkeys(
        ("compaction_or_pruning", "long_pause", "mode_or_model_change", "prompt_or_tools_change", "unknown"), 1
    )
    assert (last["stalls"], last["false_claims"], last["claims"], last["moved"]) == (1, 1, 1, {})
    page = "\n".join("".join(text for text, _ in line) for line in report_trend.lines(rows))
    assert "model that answered big → tiny" in page and "/home" not in page
    assert len(report.of_period(past.journal, past.now - 3600, None).slices) == 1


def test_each_test_that_the_docs_name_for_a_criterion_exists():
    tests = Path(__file__).parent.parent
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (tests.parent / "docs/strides.md").read_text())
    assert named and [it for it in named if f"def {it[1]}(" not in (tests / it[0]).read_text()] == []
