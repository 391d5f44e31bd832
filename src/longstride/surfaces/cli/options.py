"""The flags that several commands share. Each is named after the setting that it sets."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
flag = click.option
_SANDBOXES = ("bubblewrap", "landlock", "seatbelt", "none")


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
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


folder: Callable[[Any], Any] = flag("-C", "cwd", metavar="DIR", help="Work in this folder.")
as_json: Callable[[Any], Any] = flag("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
session: Callable[[Any], Any] = click.argument("session", required=False)

protection: Callable[[Any], Any] = together(
    flag("--protect", metavar="GLOB", multiple=True, help="Treat these files as tests are treated."),
    flag("--unprotect", metavar="GLOB", multiple=True, help="These tests or runner settings may change."),
)
proof: Callable[[Any], Any] = together(
    flag("--check", "checks", metavar="CMD", multiple=True, help="A command that must exit 0. Repeatable."),
    flag("--hidden-check", "hidden_checks", metavar="CMD", multiple=True, help="The same, unseen by the model."),
    flag("--no-check", is_flag=True, help="Do not look for the project's own test command."),
    protection,
    flag("--require-verified", is_flag=True, help="Exit 1 if nothing could check the work."),
)
sandbox: Callable[[Any], Any] = together(
    flag("--sandbox", type=_Sandbox(_SANDBOXES), help="Default: the best that works. ssh:// runs commands there."),
    flag("--allow-host", "allow_hosts", metavar="HOST", multiple=True, help='A host to reach, or "registries".'),
    flag("--allow-local", metavar="PORT|SOCKET", multiple=True, help="A service on this machine to reach."),
    flag("--add-dir", "add_dirs", metavar="DIR", multiple=True, help="Another folder that may be changed."),
    flag("--lend", metavar="NAME=HOST", multiple=True, help="Let commands use a secret variable at one host."),
)
model: Callable[[Any], Any] = together(
    flag("-m", "--model", metavar="PROVIDER/NAME", help="Default: from a key in the environment, or a local Ollama."),
    flag("--base-url", metavar="URL", help="The provider's address."),
    flag(
        "--effort", type=choice("none", "minimal", "low", "medium", "high", "xhigh", "max"), help="How hard to think."
    ),
)
worker: Callable[[Any], Any] = together(
    model,
    flag("--agent", type=choice("claude", "codex", "pi"), help="This agent does the work, with your own authority."),
    flag("--agent-command", metavar="CMD", help="The same, for any command that reads a task on standard input."),
    flag("--context-window", metavar="TOKENS", type=click.IntRange(1), help="If the provider does not tell it."),
)
ceilings: Callable[[Any], Any] = together(
    flag("--max-steps", metavar="N", type=click.IntRange(1), help="A ceiling on model replies or agent runs."),
    flag("--max-tokens", metavar="N", type=click.IntRange(1), help="A ceiling on tokens, in and out."),
    flag("--max-cost", metavar="USD", type=click.FloatRange(0, min_open=True), help="A ceiling on cost."),
    flag("--max-time", metavar="TIME", help="A ceiling on working time, like 90m."),
)
strides: Callable[[Any], Any] = together(
    flag("--profile", metavar="NAME", help="Any of single, fine and periodic, with commas; or default."),
    flag("--adapt", is_flag=True, help="Use the profile that `stride eval` has promoted for this --work-class."),
    flag("--work-class", type=choice("investigation", "change", "research", "operations"), help="For --adapt."),
)
setup: Callable[[Any], Any] = flag("--setup", metavar="CMD", help="Installs packages in a checkout, or over ssh.")
pinning: Callable[[Any], Any] = flag("--pin-model", is_flag=True, help="Pause if another model answers.")
agent: Callable[[Any], Any] = together(
    proof,
    worker,
    pinning,
    strides,
    flag(
        "--mode", type=choice("read-only", "ask", "auto"), help="Default auto: only what the sandbox denies is asked."
    ),
    sandbox,
    flag(
        "--publish",
        metavar="PORT",
        type=click.IntRange(1, 65535),
        multiple=True,
        help="Open the agent's server to you.",
    ),
    ceilings,
    folder,
    as_json,
)
