"""Plan, get your approval, implement under a check, and review until nothing is found.

Args:
    task    what to build. Required.
    check   the command that must pass. Default: the planner proposes one, which you approve with the plan.
    rounds  the most reviews. If the last still finds faults, the run fails. Default 3.
"""

TEXT = {"type": "string", "pattern": "\\S"}
TEXTS = {"type": "array", "items": TEXT}
A_GOOD_CHECK = (
    "Its `check` is one shell command that fails now, and passes only when the work is done and nothing else is "
    "broken. It must also work with the test files that exist as they are now, so put new tests in a new file."
)


def record(**fields):
    return {"type": "object", "required": list(fields), "properties": fields}


for name in args:
    if name not in ("task", "check", "rounds"):
        raise ValueError(f"There is no arg `{name}`. There are: task, check, rounds.")
if not args.get("task"):
    raise ValueError('It needs to know what to build: --arg task="…".')
if not str(args.get("rounds", 3)).isdigit() or int(args.get("rounds", 3)) < 1:
    raise ValueError("`rounds` is a number from 1.")
rounds = int(args.get("rounds", 3))

# Every task starts alike and ends in what varies, so that the provider can cache the start.
TASK = f"The user wants this:\n{args['task']}\n\n"


async def approved_plan():
    """`None` if the user says no."""
    wanted = f"Its `check` is `{args['check']}`." if args.get("check") else A_GOOD_CHECK
    wishes = ""
    while True:
        said = await agent(
            f"{TASK}Read the code that this touches, and write a `plan` for the user to approve and another agent to "
            "carry out: a few numbered lines, with the files to change, the tests to add, and any choice that you "
            f"made for the user. Leave out your search. {wanted}{wishes}\nPlan the work.",
            role="explore",
            schema=record(plan=TEXT, check=TEXT),
        )
        plan, command = said["plan"], args.get("check") or said["check"]
        answer = await ask(
            f"{plan}\n\nIt is done when this passes: {command}\n\nGo on with this plan? Say yes, no, or what to change."
        )
        word = answer.strip().lower().rstrip(".!")
        if word in ("yes", "y", "ok", "okay", "allow", "approve", "approved", "go", "go on", "go ahead"):
            return plan, command
        if word in ("no", "n", "deny", "stop", "cancel"):
            return None
        wishes += f"\n\nAn earlier plan, with the check `{command}`:\n{plan}\nThe user's answer to it: {answer}"


async def propose_lessons(faults):
    """They wait in `stride memory` until the user accepts them, and are no reason to fail."""
    notes = []
    try:
        said = await agent(
            f"{TASK}Reviews of that work found:\n{bullets(faults)}\n\nA lesson is one sentence about this project "
            "that would spare a later agent such a fault, in another task. General advice is none, and nor is what "
            "the code or its rules already say.\nGive up to three `lessons`, or none.",
            role="explore",
            schema=record(lessons=TEXTS),
        )
        for lesson in said["lessons"][:3]:
            notes.append({"note": remember(lesson), "text": lesson})
    except RuntimeError as error:
        print(f"Not every lesson was proposed. {error}")
    return notes


def bullets(lines):
    return "\n".join(f"- {line}" for line in lines)


async def build(plan, command):
    agreed = f"{TASK}They approved this plan:\n{plan}\n\n"
    phase("implement")
    await agent(
        f"{agreed}Commit nothing, and change nothing that the plan does not need.\nCarry it out.", checks=command
    )

    phase("review")
    mended = []
    for number in range(1, rounds + 1):
        # The reviewer is told nothing that the implementer said.
        said = await agent(
            f"{agreed}Another agent has carried it out, and `{command}` passes. The work is in `git diff HEAD` and "
            "in new files, perhaps beside other changes of the user's. Its `faults` are what is wrong or missing, "
            f"each with its path and line and how it fails; matters of taste are none.\nReview it (round {number}).",
            role="review",
            schema=record(faults=TEXTS),
        )
        faults = said["faults"]
        if not faults or number == rounds:
            break
        await agent(
            f"{agreed}It has been carried out, and a reviewer found:\n{bullets(faults)}\n\nSee for yourself whether "
            f"each is real. Commit nothing.\nMend those that are, each with a test where one fits (round {number}).",
            checks=command,
        )
        mended += faults

    phase("lessons")
    lessons = await propose_lessons(mended + faults) if mended or faults else []
    if faults:
        why = f"Review {rounds} still finds faults. Resume with --arg rounds={rounds + 1} to mend them."
        raise RuntimeError(f"{why}\n{bullets(faults)}")
    return {"built": True, "check": command, "reviews": number, "mended": mended, "lessons": lessons}


phase("plan")
approved = await approved_plan()
await build(approved[0], approved[1]) if approved else {"built": False}
