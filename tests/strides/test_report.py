"""`stride report` on real runs."""

import json
import re

from crew import Crew, makes, plan, todo
from scratch import CALC, FIX, SUMS, Project

from longstride.home import Home
from longstride.journal import goal_events as ge
from longstride.journal.store import Journal
from longstride.strides import report
from longstride.testing import call, say, shell


def reported(project, name=None):
    with Journal(Home.find(project.env)) as journal:
        stream = report.find(journal, name) if name else report.latest(journal, project.root)
        return json.loads(json.dumps(report.of(journal, stream).fields))


def kinds(fields):
    return [it["kind"] for it in fields["signals"]]


def cuts(fields):
    return {it["todo_id"]: (it["action"], it["reason"], it["into"]) for it in fields["advice"]["todos"]}


def wake_ups(fields):
    return [(it["todo_id"], it["action"]) for it in fields["advice"]["wake_ups"]]


def named(project, evidence):
    """The type of each event that evidence names."""
    with Journal(Home.find(project.env)) as journal:
        query = "SELECT type FROM events WHERE stream = :stream AND seq = :seq"
        return [journal._db.execute(query, it).fetchone()[0] for it in evidence]


def test_a_replay_gives_the_same_report_and_nothing_private(project):
    assert "stride run" in project.stride("report").err
    steps = shell("echo SECRET; exit 1") + call("read", path="calc.py"), say("All done."), FIX, say("Fixed it.")
    session = project.prove(*steps, check=SUMS).result["session"]
    with Journal(Home.find(project.env)) as journal:
        before = journal.updated()
        first = project.stride("report", "--json")
        assert json.dumps(reported(project, session[:6])) + "\n" == first.out
        assert journal.updated() == before
    assert not re.search(r"calc|SECRET|Do the task|Fixed|grep|/", first.out)
    assert first.json["observations"] == [
        {
            "schema_version": "hierarchical_stride_observation_v0",
            "lineage": {"goal_id": None, "agent_id": session, "todo_id": None, "turn_key": f"{session}:2"},
            "effect": {
                "model_steps": 4,
                "tool_effects": 4,
                "model_visible_observations": 4,
                "completion_reason": "claimed_done",
            },
            "delivery": {
                "coherence_slices": 1,
                "checkpoint_todos_completed": 0,
                "material_deltas": 1,
                "settlement_reason": "postcondition_met",
                "evidence_fresh": True,
            },
            "authority": {
                "authority_snapshot_id": f"{session}.s1",
                "bounded_slices_since_change": 1,
                "segment_disposition": "complete",
            },
        }
    ]
    # A read after the failure is no debt, and the edit came only once the model had seen it.
    assert kinds(first.json) == []
    effect, whole = first.json["metrics"]["effect"], first.json["metrics"]["end_to_end"]
    assert (effect["correction_delay"]["count"], effect["tool_effects"]["outcome"]["failed"]) == (2, 1)
    assert (whole["false_claims"], whole["cost"]["usd"]) == ({"count": 1, "rate": 0.5}, None)
    page = project.stride("report").out
    for words in (
        "verified",
        "4 in 4 steps",
        "1 false claim",
        "none needed",
        "\neffect ",
        "✓\nauthority ",
        "No stride",
    ):
        assert words in page

    fork = project.stride("fork", "--json").json["session"]
    project.stride("undo", session)
    undone = reported(project, session)["metrics"]
    assert (undone["authority"]["voided_by_steering"]["count"], undone["end_to_end"]["escaped_defects"]["count"]) == (
        1,
        1,
    )
    assert reported(project, fork)["observations"] == []  # what it copied was paid for once
    assert [it["id"] for it in project.stride("report", "--json", "--since", "1h", "--all").json["subjects"]] == [
        session
    ]
    assert "No agent has worked" in project.stride("report", "--since", "0s").out
    for wrong in (["nothing"], ["--since", "7"], ["--since", "soon"], [session, "--since", "1d"]):
        assert project.stride("report", *wrong).code == 2


def test_a_program_is_one_observation_and_each_agent_a_slice(project):
    code = "read('calc.py')\nshell('exit 1')\nedit('calc.py', 'a - b', 'a + b')\nwrite('new', 'x')"
    helper = call("agent", task="Look", fork=True), call("ask", question="Which?")
    assert project.run(call("program", code=code), *helper).outcome == "waiting"
    project.model.script(say("This one."), say("Done."))
    result = project.answer("Any").result
    fields, session = reported(project), result["session"]
    agent = fields["intervals"][1]["agent_id"]
    assert [(it["agent_id"], it["parent_id"]) for it in fields["intervals"]] == [(session, None), (agent, session)] * 2
    assert [tuple(it["effect"].values()) for it in fields["observations"]] == [
        (2, 4, 1, "gated"),
        (1, 0, 0, "gated"),
        (1, 1, 1, "claimed_done"),
        (1, 1, 1, "claimed_done"),
    ]
    [debt] = fields["signals"]
    assert (debt["kind"], debt["count"]) == ("observation_debt", 2)
    effect, whole = fields["metrics"]["effect"], fields["metrics"]["end_to_end"]
    assert effect["kept_out_of_context"]["bytes"] > len(CALC["calc.py"])
    assert (effect["replayed_effects"]["count"], whole["tokens"]["input_tokens"]) == (
        0,
        result["usage"]["input_tokens"],
    )
    assert reported(project, agent)["metrics"]["authority"]["interventions"]["outcome"] == {"question": 1}
    [row, _] = project.stride("report", "--trend", "--json").json["trend"]
    assert (row["read_to_edit"], row["edits_without_read"], None in row["setup"].values()) == (0.5, 0, False)


def test_a_workflow_is_reported_with_its_agents(project):
    project.write({"flow.py": "await pipeline(['a', 'b'], agent)"}, under=project.folder)
    project.model.script(say("One."), say("Two."))
    run = project.stride("workflow", "run", project.folder / "flow.py", "--json").result["run"]
    fields = reported(project)
    assert (fields["id"], [it["role"] for it in fields["intervals"]]) == (run, ["script", "agent", "agent"])
    assert [it["effect"]["model_steps"] for it in fields["observations"]] == [1, 1]


def test_a_session_out_of_step_shows_debt_lag_and_churn(project):
    looks = [call("read", path="calc.py", limit=n) + call("search", pattern=f"x{n}") for n in range(1, 5)]
    asks = [call("ask", question=f"Which of {n}?") for n in (2, 3)]
    project.prove(*asks, shell("exit 1") + FIX, call("check"), *looks, check=SUMS)
    waiting = reported(project)
    assert (wake_ups(waiting), waiting["observations"][0]["authority"]["segment_disposition"]) == (
        [(None, "gate")],
        "gate",
    )
    project.answer("The first")
    assert kinds(reported(project)) == []  # one question, and one that is still open
    assert project.answer("The last").outcome == "verified"
    fields = reported(project)
    assert {it["kind"]: named(project, it["evidence"]) for it in fields["signals"]} == {
        "observation_debt": ["effect_ended", "effect_ended"],
        "settlement_lag": ["proved", "run_ended"],
        "authority_churn": ["gated", "gated"],
    }
    assert [it["delivery"]["settlement_reason"] for it in fields["observations"]] == [
        "gated",
        "gated",
        "postcondition_met",
    ]
    assert [it["authority"]["bounded_slices_since_change"] for it in fields["observations"]] == [1, 2, 3]
    assert fields["metrics"]["authority"]["left_authority"]["outcome"] == {"question": 2}
    page = project.stride("report").out
    assert "observation debt" in page and "in AGENTS.md" in " ".join(page.split())


def test_every_interval_of_a_goal_is_attributed_and_no_todo_ends_it(project):
    crew = Crew(project)
    # The tasks are alike, and the checks are not. Only what the checks show tells `b` and `c` from `a` and `d`.
    first = [todo("a"), todo("b", "a", check="ls a.txt"), todo("c", "b", check="cat a.txt")]
    crew.script(
        plan=[plan(todo("d"))],
        a=[makes("a")],
        c=[shell("touch c1 c2 c3 c4")],
        d=[makes("d")],
        review=[say("Approve")] * 3,
    )
    crew.new(*first, checks=["test -f d.txt"])
    assert crew.run("--review").outcome == "verified"
    fields = reported(project)
    assert [(it["role"], it["todo_id"]) for it in fields["intervals"]] == [
        *[("worker", "a"), ("reviewer", "a"), ("worker", "b"), ("worker", "c"), ("reviewer", "c")],
        *[("acceptance", None), ("planner", None), ("worker", "d"), ("reviewer", "d"), ("acceptance", None)],
    ]
    assert {(it["goal_id"], it["authority_snapshot_id"]) for it in fields["intervals"]} == {(crew.id, f"{crew.id}.s1")}
    turns = [dict(zip(("stream", "seq"), it["turn_key"].split(":"), strict=True)) for it in fields["intervals"]]
    assert named(project, turns) == [*["run_started"] * 5, "judged", *["run_started"] * 3, "judged"]
    assert sum(it["tokens"] for it in fields["intervals"]) == crew.status["tokens"]
    assert [it["authority"] for it in fields["observations"]] == [
        {"authority_snapshot_id": f"{crew.id}.s1", "bounded_slices_since_change": n, "segment_disposition": "continue"}
        for n in (1, 2, 3, 4)
    ]
    assert fields["metrics"]["authority"]["segments"] == {"count": 1, "outcome": {"verified": 1}}
    assert {it["kind"]: named(project, it["evidence"]) for it in fields["signals"]} == {
        "fragmentation_tax": ["landed", "landed"],
        "local_completion_bias": ["landed", "judged"],
    }
    keep, merge = ("keep", "new_evidence", None), ("merge", "no_new_evidence", "a")
    assert cuts(fields) == {"a": keep, "b": merge, "c": merge, "d": keep}
    assert wake_ups(fields) == [("a", "report"), ("b", "continue"), ("c", "continue"), ("d", "report")]
    delivery = fields["metrics"]["delivery"]
    assert (delivery["redundant_todos"], delivery["control_plane_share"]["count"]) == (
        {"count": 1, "rate": 0.25},
        0.364,
    )
    assert "merge b, c into a" in project.stride("report").out
    alone = reported(project, fields["intervals"][0]["agent_id"])
    assert (alone["observations"], cuts(alone).keys()) == (fields["observations"][:1], {"a"})


def test_advice_changes_no_request_spend_gate_or_schedule(project):
    """The same goal twice: once left alone, and once advised before each of its steps."""

    def run(name, *, advised):
        (folder := project.folder / name).mkdir()
        crew, advice = Crew(Project(folder, project.model)), []

        def step(turn, *, steer=False):
            def answer(_):
                if advised:
                    advice.append(reported(crew.project)["advice"])
                if steer:
                    crew.do("steer", "Mind the style.")
                return turn

            return answer

        steps = step(makes("x"), steer=True), step(makes("y")), step(shell("true", outside="To look."))
        crew.script(a=[*steps, step(makes("a"))])
        crew.new(todo("a", scope=["a.txt", "x.txt"]), slice_steps=2)
        crew.run()
        gate = crew.answer("deny")
        result = crew.run("--max-steps", "4").result
        with Journal(Home.find(crew.project.env)) as journal:
            events = [it for *_, it in journal.read_goal(crew.id) if not isinstance(it, ge.Told | ge.Tallied)]
        schedule = [(type(it), getattr(it, "todo", None), getattr(it, "why", None)) for it in events]
        requests = json.dumps([it.body for it in crew.asked["a"]]).replace(str(folder), "")
        requests = re.sub(r"call_\w+|\b[0-9a-f]{7,}\b", "ID", requests)
        return crew.project, advice, (requests, result["steps"], result["usage"], gate["question"], schedule)

    *_, alone = run("one", advised=False)
    project, advice, watched = run("two", advised=True)
    assert watched == alone
    assert [it["action"] for it in advice[-1]["wake_ups"]] == ["gate", "gate"]

    fields = reported(project)
    assert project.stride("report", "--json", "--no-advice").json == fields | {"advice": None}
    drift, cadence = fields["signals"]  # one denial is no churn
    assert (cadence["kind"], named(project, cadence["evidence"])) == ("cadence_coupling", ["released", "released"])
    assert (drift["kind"], named(project, drift["evidence"])) == ("authority_drift", ["steered", "effect_ended"])
    assert cuts(fields) == {"a": ("split", "permission_changed", None)}
    assert [it["authority"]["authority_snapshot_id"][-2:] for it in fields["observations"]] == ["s1", "s2", "s3"]
    authority = fields["metrics"]["authority"]
    assert authority["segments"]["outcome"] == {"budget": 1, "out_of_budget": 1, "steering": 1}
    assert (authority["left_authority"]["outcome"], authority["scope_violations"]["count"]) == ({"denial": 1}, 1)


def test_what_another_agent_does_not_tell_stays_unknown(project):
    crew = Crew(project)
    crew.new(todo("a"), scope=["a.txt"])
    crew.run("--agent-command", "touch a.txt; echo I made 12 tool calls in 3 steps")
    fields = reported(project)
    [seen] = fields["observations"]
    assert set(seen["effect"].values()) == {None}
    assert (seen["delivery"]["material_deltas"], seen["delivery"]["evidence_fresh"]) == (1, True)
    metrics = fields["metrics"]
    assert {it["count"] for it in metrics["effect"].values()} == {None}
    assert (metrics["end_to_end"]["tokens"]["tokens"], metrics["delivery"]["control_plane_share"]["tokens"]) == (
        None,
        None,
    )
    assert [(it["kind"], it["reason"]) for it in fields["signals"]] == [
        ("local_completion_bias", "no_acceptance_check")
    ]
    page = project.stride("report").out
    assert "not reported" in page
