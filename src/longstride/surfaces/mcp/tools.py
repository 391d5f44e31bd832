"""What a client is offered: each tool's arguments and its result. The docstrings are for its model."""

import inspect
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from longstride.agent.outsider import LONGEST_ANSWER
from longstride.journal.records import Outcome

INSTRUCTIONS = (
    "Longstride proves work by running checks itself, also with the original tests. Call `verify` before you say that "
    "a change is done. To work on a goal, call `goal_claim`, edit only in the checkout that it names, `goal_submit`, "
    "and repeat. Each result's `next` says what to do."
)
LONGEST_WAIT = 3600

Goal = Annotated[str, Meta(max_length=100, description="Its id; by default the workspace's unfinished goal.")]
Token = Annotated[str, Meta(max_length=100, description="From `goal_claim`.")]
Words = Annotated[str, Meta(max_length=LONGEST_ANSWER)]


class Answer(Struct, omit_defaults=True):
    pass


class Checked(Answer):
    command: str
    passed: bool | None
    tests: dict[str, int] | None = None
    flaky: bool = False


class Verified(Answer):
    outcome: Outcome
    reason: str
    checks: list[Checked]
    problems: list[str] = []
    changed: list[str] = []
    fixed: list[str] = []
    altered: list[str] = []
    uncovered: list[str] = []
    base: str = ""
    tree: str = ""
    notices: list[str] = []
    next: str = ""


class Todo(Answer):
    id: str
    state: str
    task: str = ""
    check: str | None = None
    after: list[str] = []
    waits_for: str | None = None
    proven: bool | None = None
    token: str = ""


class Question(Answer):
    id: str
    question: str


class Standing(Answer):
    goal: str
    title: str
    outcome: Outcome | None
    reason: str
    branch: str
    counts: dict[str, int]
    todos: list[Todo] = []
    checks: list[Checked] = []
    problems: list[str] = []
    gates: list[Question] = []
    next: str = ""


class Claim(Answer):
    state: Literal["claimed", "sent_back", "landed", "waiting", "failed", "released", "none"]
    todo: str = ""
    token: str = ""
    checkout: str = ""
    briefing: str = ""
    task: str = ""
    checks: list[Checked] = []
    messages: list[str] = []
    proven: bool | None = None
    commit: str = ""
    changed: list[str] = []
    goal: Standing | None = None
    notices: list[str] = []
    next: str = ""


class Tool(Struct, forbid_unknown_fields=True):
    gives: ClassVar[type[Answer]] = Claim
    only_reads: ClassVar[bool] = False


class Verify(Tool):
    """Prove the workspace's files: run the checks in a sandbox, also with the original tests and runner settings, so
    that a weakened or skipped test does not pass. Only the outcome `verified` means that the work is proved."""

    gives = Verified
    checks: Annotated[
        list[Annotated[str, Meta(pattern=r"\S", max_length=10_000)]],
        Meta(max_length=20, description="Shell commands that must exit 0; by default the project's own."),
    ] = []


class GoalStatus(Tool):
    """How a goal stands: its outcome, its todos, and the questions that wait for the user."""

    gives, only_reads = Standing, True
    goal: Goal = ""


class GoalNext(Tool):
    """The todos of a goal that can be claimed now, or why none can."""

    gives, only_reads = Standing, True
    goal: Goal = ""


class GoalClaim(Tool):
    """Take a todo of a goal. Gives its task, a token, and a checkout of its own in which to work."""

    goal: Goal = ""
    todo: Annotated[str, Meta(max_length=200, description="Its id; by default the next.")] = ""
    wait: Annotated[float, Meta(ge=0, le=LONGEST_WAIT, description="Seconds to wait for one to be free.")] = 0


class GoalSubmit(Tool):
    """Offer the checkout's files. They are merged with other finished work, proved, and committed to the goal's branch;
    or else sent back with what failed."""

    token: Token
    message: Annotated[Words, Meta(description="The commit message: a subject, a blank line, what changed and why.")]


class GoalAsk(Tool):
    """Put a question about your todo in the user's inbox. Only they can answer, which can take hours. The claim ends
    and the work is kept; the answer comes with your next claim of that todo."""

    token: Token
    question: Annotated[Words, Meta(pattern=r"\S")]


class GoalRelease(Tool):
    """End a claim without submitting. The work is kept for whoever claims the todo next."""

    token: Token
    impossible: Annotated[Words, Meta(description="Why the todo cannot be done. It then fails, and the work goes.")] = (
        ""
    )


TOOLS: dict[str, type[Tool]] = {
    "verify": Verify,
    "goal_status": GoalStatus,
    "goal_next": GoalNext,
    "goal_claim": GoalClaim,
    "goal_submit": GoalSubmit,
    "goal_ask": GoalAsk,
    "goal_release": GoalRelease,
}


def description(tool: type[Tool]) -> str:
    return " ".join((inspect.getdoc(tool) or "").split())


def schema(kind: type[Struct]) -> dict[str, Any]:
    """With no `$ref`, which some clients do not follow."""
    (top,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(inlined, node))
        if isinstance(node, dict) and "$ref" in node:
            return inlined({key: it for key, it in definitions[node["$ref"]].items() if key not in _PROSE})
        return {key: inlined(it) for key, it in node.items() if key != "default"} if isinstance(node, dict) else node

    return dict(inlined(top))


_PROSE = ("title", "description")
