"""The flags that several commands share. Each is named after the setting that it sets."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.types import OptionHelpExtra

Decorator = Callable[[Any], Any]
SANDBOXES = ("bubblewrap", "landlock", "seatbelt", "none")


class _Flag(click.Option):
    def get_help_extra(self, ctx: click.Context) -> "OptionHelpExtra":
        """A range like `x>=1` tells a reader nothing, and the error for a wrong number names it."""
        return {"required": "required"} if self.required else {}


def flag(*names: str, help: str, **how: Any) -> Decorator:
    if isinstance(kind := how.get("type"), click.IntRange | click.FloatRange):
        kind.name = "whole number" if isinstance(kind, click.IntRange) else "number"  # for its errors
    return click.option(*names, cls=_Flag, help=f"{help} Repeatable." if how.get("multiple") else help, **how)


class TakesText(click.Command):
    """Its argument is a sentence, so words that are left over mean that quotes are missing."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if (left := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            ctx.fail(
                f"Did not expect {' '.join(left)!r}. "
                "Put a text of several words in quotes, and flags after the command's name."
            )
        return left


def together(*options: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


class _Sandbox(click.Choice[str]):
    """The names are offered and completed. The settings judge an address."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value) if "://" in value else super().convert(value.lower(), param, ctx)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"[{'|'.join(self.choices)}|ssh://HOST]"

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return f"{value!r} is not one of {', '.join(self.choices)}, nor an address like ssh://HOST."


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that the user passed."""
    if flags.get("checks") and flags.get("no_check"):
        raise click.UsageError("--check and --no-check contradict each other. Pass one of them.")
    if name := flags.get("agent"):
        from longstride.models import agents

        if flags.get("agent_command") is not None:
            raise click.UsageError("--agent and --agent-command contradict each other. Pass one of them.")
        flags = flags | {"agent": None, "agent_command": agents.command_of(name, os.environ)}
    return {name: value for name, value in flags.items() if value is not None and value is not False and value != ()}


AGENTS = choice("claude", "codex", "pi")
WORK_CLASSES = choice("investigation", "change", "research", "operations")

folder = flag("-C", "cwd", metavar="DIR", help="Work in this folder.")
as_json = flag("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
everywhere = flag("--all", "everywhere", is_flag=True, help="Cover every workspace, not just this one.")
unmasked = flag("--unmasked", is_flag=True, help="Leave secret values in the patch.")
session: Decorator = click.argument("session", required=False)

check = flag("--check", "checks", metavar="CMD", multiple=True, help="A command that must exit 0 to prove the work.")
no_check = flag("--no-check", is_flag=True, help="Do not look for the project's own test command.")
protection = together(
    flag("--protect", metavar="GLOB", multiple=True, help="Guard these files against a faked pass, as tests are."),
    flag("--unprotect", metavar="GLOB", multiple=True, help="These tests or runner settings may change."),
)
proof = together(
    check,
    flag(
        "--hidden-check",
        "hidden_checks",
        metavar="CMD",
        multiple=True,
        help="A check of which the model learns only pass or fail.",
    ),
    no_check,
    protection,
    flag("--require-verified", is_flag=True, help="Exit 1 if nothing could check the work."),
)


def mode(*modes: str) -> Decorator:
    told = "`ask` asks before each change; `auto`, the default, only before what is destructive or beyond the sandbox."
    return flag("--mode", type=choice(*modes), help=told)


sandbox = together(
    flag("--sandbox", type=_Sandbox(SANDBOXES), help="What confines commands. Default: the best that works here."),
    flag(
        "--allow-host",
        "allow_hosts",
        metavar="HOST",
        multiple=True,
        help="Let commands reach this host, or `registries` for the package registries.",
    ),
    flag("--allow-local", metavar="PORT|SOCKET", multiple=True, help="Let commands reach this local service."),
    flag("--add-dir", "add_dirs", metavar="DIR", multiple=True, help="Let commands change this folder too."),
    flag("--lend", metavar="NAME=HOST", multiple=True, help="Let commands use the secret in $NAME, at HOST alone."),
)
model = together(
    flag(
        "-m",
        "--model",
        metavar="PROVIDER/NAME",
        help="The model. Default: from your settings, a key in the environment, or a local Ollama.",
    ),
    flag("--base-url", metavar="URL", help="The provider's address, if it is not the usual one."),
    flag(
        "--effort",
        type=choice("none", "minimal", "low", "medium", "high", "xhigh", "max"),
        help="How hard the model thinks.",
    ),
)
context_window = flag(
    "--context-window",
    metavar="TOKENS",
    type=click.IntRange(1),
    help="The model's window, if the provider does not tell it.",
)
pinning = flag("--pin-model", is_flag=True, help="Stop and wait if the provider answers with another model.")
model_or_agent = together(
    model,
    context_window,
    pinning,
    flag("--agent", type=AGENTS, help="This agent does the work in place of a model, outside the sandbox."),
    flag("--agent-command", metavar="CMD", help="As --agent, for any command that reads a task on standard input."),
)
ceilings = together(
    flag("--max-steps", metavar="N", type=click.IntRange(1), help="A ceiling on model replies or agent runs."),
    flag("--max-tokens", metavar="N", type=click.IntRange(1), help="A ceiling on tokens, in and out."),
    flag("--max-cost", metavar="USD", type=click.FloatRange(0, min_open=True), help="A ceiling on cost, like 2.50."),
    flag("--max-time", metavar="TIME", help="A ceiling on working time, like 90m."),
)
profile = together(
    flag(
        "--profile",
        metavar="NAME",
        help="How to work: `default`, or any of `single` (no tool programs), `fine` (smaller todos) and "
        "`periodic` (timed reports), with commas.",
    ),
    flag("--adapt", is_flag=True, help="Use the profile that `stride adapt` has promoted for this --work-class."),
    flag("--work-class", type=WORK_CLASSES, help="The kind of work, for --adapt."),
)
report_every = flag("--report-every", metavar="TIME", help="How often the `periodic` profile reports. Default: 10m.")
setup = flag("--setup", metavar="CMD", help="A command that installs packages in a new checkout, or over ssh.")
of_a_session = together(
    proof,
    model_or_agent,
    ceilings,
    mode("read-only", "ask", "auto"),
    sandbox,
    flag(
        "--publish",
        metavar="PORT",
        type=click.IntRange(1, 65535),
        multiple=True,
        help="Let you reach a server that the agent starts on this port.",
    ),
    profile,
    folder,
    as_json,
)
