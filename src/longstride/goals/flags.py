"""The flags of a goal's runs. They are stored with the goal, and hold until others are given."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from longstride.agent.observer import Observer
from longstride.agent.sitting import Sitting
from longstride.errors import UsageError
from longstride.goals import rules
from longstride.goals.files import Draft
from longstride.goals.forge import Forge
from longstride.goals.ledger import Ledger
from longstride.goals.state import Goal
from longstride.journal.goal_events import Budget, Budgeted, Configured, Options
from longstride.journal.store import Journal
from longstride.policy import config
from longstride.settings import CEILINGS, Mode, Settings, converted
from longstride.workspace.place import Place

_WORKERS = {"model", "agent_command"}


async def configure(ledger: Ledger, flags: Mapping[str, Any]) -> None:
    """They are the user's own word, so a new ceiling needs no gate. Nothing is stored unless a session could start."""
    configured = config.extensions(ledger.journal, Path(ledger.goal.created.root), os.environ)
    options, budget = laid_over(configured, ledger.goal.options, ledger.goal.budget, flags)
    if options.on_workers:  # the keys, and the sandbox, are the workers'
        _vet_terms(settings_under(configured, options, budget), options)
        if options.pr:
            raise UsageError(
                "A pull request is opened with your own login, which workers do not have. Run the goal on them with "
                "--no-pr, and then `stride goal run --local --pr`."
            )
    else:
        await vet(ledger.place.root, configured, options, budget)
        if options.pr and not ledger.goal.options.pr:
            await Forge(ledger.place.root, os.environ).vet()

    def rule(goal: Goal) -> rules.Events:
        options, budget = laid_over(configured, goal.options, goal.budget, flags)
        return [*[Configured(options)] * (options != goal.options), *[Budgeted(budget)] * (budget != goal.budget)]

    ledger.record(rule)


async def first(journal: Journal, place: Place, draft: Draft, flags: Mapping[str, Any]) -> tuple[Options, Draft]:
    """The same, for a goal that is still to be made."""
    configured = config.extensions(journal, place.root, os.environ)
    options, budget = laid_over(configured, Options(), draft.budget, flags)
    await vet(place.root, configured, options, budget)
    return options, replace(draft, budget=budget)


def laid_over(
    configured: Settings, options: Options, budget: Budget, flags: Mapping[str, Any]
) -> tuple[Options, Budget]:
    limits = {key: it for key, it in flags.items() if key in Budget.__struct_fields__}
    own = {key: it for key, it in flags.items() if key in Options.__struct_fields__}
    given = {key: it for key, it in flags.items() if key not in limits | own}
    try:
        ceilings = converted(limits, Budget)
    except ValueError as error:
        raise UsageError(f"An option: {error}.") from error
    # A model and another agent stand side by side only where one command names both.
    replaced = _WORKERS if _WORKERS & given.keys() else set()
    settings = config.with_options(configured, options.settings, os.environ)
    settings = config.with_options(settings, given, os.environ)
    named = (options.settings.keys() - replaced) | given.keys()
    named |= {"agent_command"} if "model" not in named else set()
    stored = msgspec.json.decode(msgspec.json.encode({key: getattr(settings, key) for key in sorted(named)}))
    own |= {"review": True} if "review_model" in own else {}
    own |= {"pr": True} if own.get("pr_feedback") else {}
    if "jobs" in own and (cluster := structs.replace(options, **own).on_workers):
        own["cluster"] = structs.replace(cluster, jobs=own.pop("jobs"))  # so many may be too many for this machine
    options = structs.replace(options, settings={key: it for key, it in stored.items() if it or it == {}}, **own)
    return options, structs.replace(budget, **{key: getattr(ceilings, key) for key in limits})


def settings_under(configured: Settings, options: Options, budget: Budget) -> Settings:
    """The ceilings are the goal's to keep. A session only learns that there are some, so that it refuses a model or
    an agent for which they could not hold."""
    changes: dict[str, Any] = dict.fromkeys(CEILINGS) | {
        "max_cost": 1e12 if budget.max_cost or budget.daily_cost else None,
        "max_tokens": 2**53 if budget.max_tokens or budget.daily_tokens else None,
        "agent_command": options.settings.get("agent_command"),
    }
    settings = config.with_options(configured, options.settings, os.environ)
    return structs.replace(settings, checks=(), hidden_checks=(), plan=False, publish=(), **changes)


def for_review(settings: Settings, options: Options) -> Settings:
    model = {"model": options.review_model} if options.review_model else {}
    return config.with_options(settings, {**model, "mode": "read-only", "agent_command": None}, os.environ)


async def vet(root: os.PathLike[str], configured: Settings, options: Options, budget: Budget) -> None:
    _vet_terms(settings := settings_under(configured, options, budget), options)
    async with Sitting.new({}, cwd=root, observer=Observer()) as sitting:
        for sitting.settings in [settings, *[for_review(settings, options)] * options.review]:
            await sitting.prepare()


def _vet_terms(settings: Settings, options: Options) -> None:
    if settings.mode is Mode.READ_ONLY:
        raise UsageError("A goal's agents must change files, and the mode is read-only. Pass --mode auto or ask.")
    if options.review and settings.agent_command and not (options.review_model or "model" in options.settings):
        raise UsageError("A review needs a model, and another agent does the work. Pass --review-model.")
