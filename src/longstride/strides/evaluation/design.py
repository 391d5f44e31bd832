"""Which tasks, under which arms, in which order. It does no I/O."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from longstride.errors import UsageError
from longstride.journal.eval_events import Arm, Control, EvaluationBegan, Pin
from longstride.settings import LAYERS, Profile, nearest, profile_named
from longstride.strides.evaluation.suite import Task

REPEATS = 5
"""The fewest that are grounds for a promotion."""
STAGES = {
    "a": ("run", "goal"),
    "b": ("run", "run:single"),
    "c": ("goal", "goal:fine", "parts"),
    "d": ("goal", "goal:periodic"),
}


class Trial(NamedTuple):
    number: int
    task: Pin
    arm: Arm
    repeat: int


def arms(stages: Sequence[str], names: Sequence[str], commands: Sequence[str]) -> tuple[Arm, ...]:
    """With none named, the baseline."""
    named = [*(name for stage in stages for name in STAGES[stage.lower()]), *names]
    commands = list(dict.fromkeys(commands))
    agents = [Arm(f"agent{n if commands[1:] else ''}", agent_command=it) for n, it in enumerate(commands, 1)]
    return (*dict.fromkeys(map(arm_named, named or ["run"] * (not agents))), *agents)


def arm_named(name: str) -> Arm:
    control, _, words = name.strip().lower().partition(":")
    if control not in tuple(Control):
        raise UsageError(f"`{name[:60]}` is no arm. Begin with run, goal or parts, like `run:single` or `goal:fine`.")
    try:
        profile = profile_named(words or "default")
    except ValueError as error:
        raise UsageError(f"--arm: {error}.") from error
    if control == Control.RUN and profile != Profile(profile.effect):
        raise UsageError(f"`{name}` would be no different: todos and reports are a goal's. Write `goal:{words}`.")
    return Arm(name_of(Control(control), profile), Control(control), profile)


def name_of(control: Control, profile: Profile) -> str:
    return f"{control}:{profile.name}".removesuffix(":default")


def chosen(tasks: Sequence[Task], patterns: Sequence[str], classes: Collection[str]) -> list[Task]:
    ids = [task.id.lower() for task in tasks]
    for pattern in patterns:
        if not any(fnmatchcase(id, pattern.lower()) for id in ids):
            raise UsageError(f"No task is called `{pattern}`{nearest(pattern, ids)}. `stride eval tasks` lists them.")
    found = [
        task
        for task in tasks
        if any(fnmatchcase(task.id.lower(), it.lower()) for it in patterns or ["*"])
        and (not classes or task.work_class in classes)
    ]
    if not found:
        raise UsageError("No task is left by --task and --work-class together. `stride eval tasks` lists them.")
    return found


def size(began: EvaluationBegan) -> int:
    return len(began.tasks) * len(began.arms) * began.repeats


def trials(began: EvaluationBegan) -> Iterator[Trial]:
    """A task's arms run side by side and take turns to go first, so that neither the hour nor a warm cache favours
    one."""
    number, width = 0, len(began.arms)
    for repeat in range(began.repeats):
        for place, task in enumerate(began.tasks):
            for turn in range(width):
                yield Trial(number := number + 1, task, began.arms[(repeat + place + turn) % width], repeat + 1)


def difference(one: Arm, other: Arm) -> str | None:
    """The layer in which they differ, if it is only one."""
    layers = [layer for layer in LAYERS if getattr(one.profile, layer) != getattr(other.profile, layer)]
    if one.control is not other.control:
        layers.append("control" if Control.RUN in (one.control, other.control) else "delivery")
    layers += ["agent"] * (one.agent_command != other.agent_command)
    return layers[0] if len(layers) == 1 else None
