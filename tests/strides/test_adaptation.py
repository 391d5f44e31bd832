import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from longstride.agent import promotions, versions
from longstride.agent.promotions import promoted
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.eval_events import EvaluationBegan, Pin, TrialScored
from longstride.journal.records import Outcome, Reply
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.release import VERSION
from longstride.settings import Backend, Profile, Settings
from longstride.strides.adaptation import Adaptation
from longstride.strides.evaluation import design, running
from longstride.testing import say

simulated = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/adaptation.py")))
Model = simulated.Model
WORK = Settings(model="compatible/scripted", adapt=True, work_class="change")
SINGLE = Profile("single")


@pytest.fixture
def journal(tmp_path):
    with Journal(Home(tmp_path / "state", tmp_path / "config.toml")) as opened:
        opened._db.execute("PRAGMA synchronous = OFF")
        yield opened


def evaluated(journal, passing, *failing, repeats=5, tasks=3, served="m-1", **settings):
    """Every trial of the arm `passing` passes, and every other fails."""
    pins = tuple(Pin(str(number), "", "change") for number in range(tasks))
    arms = design.arms((), [passing, *failing], ())
    versions_now = versions.tool_version(), VERSION
    began = EvaluationBegan(Settings(model=WORK.model, **settings), *versions_now, pins, arms, repeats)
    evaluation = running.begin(journal, began)
    for number, task, arm, repeat in design.trials(began):
        scored = TrialScored(number, task.id, arm.name, repeat, Outcome.UNVERIFIED, arm is arms[0], served=(served,))
        evaluation.add(scored)


def promote(journal):
    adaptation = Adaptation(journal)
    return [it.profile.name for it in map(adaptation.promote, adaptation.subjects()) if it]


def ran(journal, outcome, settings=WORK, served="m-1"):
    events = [ev.RunStarted(settings), ev.Replied(Reply(served=served)), ev.RunEnded(outcome)]
    journal.append(Stream(new_id(), Kind.SESSION, "/"), events, after=0)


def test_with_no_true_difference_few_simulated_users_ever_see_a_promotion():
    rng = random.Random(1)
    assert sum(simulated.falsely_promoted(Model(), rng, 4) for _ in range(40)) <= 40 * 0.05
    assert sum(simulated.naively_promoted(Model(), rng, 4) for _ in range(10)) >= 5


@pytest.mark.parametrize(
    ("model", "fewest", "most"),
    [
        (Model(gain=0.3), 19, 20),
        (Model(simulated.EASY, cost=0.6), 18, 20),
        (Model(simulated.EASY, gain=-0.15, cost=0.6), 0, 0),
        (Model(gain=0.3, cost=3), 0, 0),
        (Model((0,) * 6, cost=0.3), 0, 0),
    ],
    ids=["better", "the same for less", "worse for less", "over the ceiling", "failing sooner"],
)
def test_what_a_simulated_model_gets_promoted(model, fewest, most):
    rng = random.Random(2)
    assert fewest <= sum(bool(simulated.promoted(model, rng, 10)) for _ in range(20)) <= most


def test_a_promotion_is_one_layer_and_holds_only_where_it_was_measured(journal, monkeypatch):
    for flaw in ({"repeats": 4, "tasks": 9}, {"sandbox": Backend.NONE}, {"tasks": 2, "repeats": 20, "served": "m-0"}):
        evaluated(journal, "run:single", "run", **flaw)
        assert promote(journal) == []
    evaluated(journal, "goal:single,fine", "goal", "goal:single")
    assert promote(journal) == []
    evaluated(journal, "run:single", "run")
    assert promoted(journal, WORK) is None
    assert (promote(journal), promoted(journal, WORK)) == (["single"], SINGLE)
    assert (promote(journal), promote(journal)) == (["single,fine"], [])
    for other in ({"model": "compatible/other"}, {"work_class": "research"}, {"work_class": None}):
        assert promoted(journal, replace(WORK, **other)) is None
    for owner, name, later in ((versions, "tool_version", lambda: "later"), (promotions, "VERSION", "later")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, later)
            assert promoted(journal, WORK) is None

    evaluated(journal, "run", "run:single", repeats=3)
    assert [it.profile for it in Adaptation(journal).review()] == [SINGLE]
    assert (promoted(journal, WORK), promote(journal)) == (None, [])


def test_real_runs_that_do_worse_or_meet_another_model_roll_it_back(journal):
    evaluated(journal, "run:single", "run")
    promote(journal)
    for _ in range(5):
        ran(journal, Outcome.ERROR)
        ran(journal, Outcome.FAILED, replace(WORK, adapt=False))
        ran(journal, Outcome.FAILED, replace(WORK, work_class="research"))
    for outcome in [Outcome.VERIFIED] * 30 + [Outcome.FAILED] * 4:
        ran(journal, outcome)
    assert promoted(journal, WORK) == SINGLE
    ran(journal, Outcome.OUT_OF_BUDGET, replace(WORK, profile=SINGLE))
    assert promoted(journal, WORK) is None

    evaluated(journal, "run:single", "run")
    assert promote(journal) == ["single"]
    ran(journal, Outcome.VERIFIED, served="m-2")
    assert promoted(journal, WORK) is None


def test_a_model_that_programs_confuse_gets_single_calls_through_the_real_loop(project, model):
    task = 'id = "{}"\nwork_class = "change"\ntask = "Answer"\nhidden_checks = ["grep -q right $STRIDE_EVAL_ANSWER"]'
    project.write({f"suite/{id}.toml": task.format(id) for id in "abc"})
    model.answer(lambda request: say("wrong" if "program" in request.tools else "right"))

    def answer(*flags):
        return project.stride("run", "Answer", "--no-check", "--work-class", "change", *flags).out.strip()

    page = project.stride("eval", "--suite", "suite", "--stage", "B").out
    assert "run:single against run (effect): +100 points" in page and "`stride adapt` shows it" in page
    assert ["program" in it.tools for it in model.requests[:4]] == [True, False, False, True]
    assert "Promoted single" in project.stride("adapt", "promote").out
    assert (answer("--adapt"), answer()) == ("right", "wrong")
    assert project.stride("adapt", "rollback").code == 0 and project.stride("adapt", "promote").code == 1
    [subject] = project.stride("adapt", "--json").json
    assert (subject["profile"], [it["action"] for it in subject["history"]]) == ("default", ["promoted", "rolled_back"])
