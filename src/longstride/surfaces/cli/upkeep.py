"""The commands that look after settings and state."""

import os

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.configuring import config
from longstride.surfaces.cli.inputs import open_journal, period
from longstride.surfaces.cli.notes import memory
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say
from longstride.text import count, some

_dry_run = flag("--dry-run", is_flag=True, help="Only say what would be done.")


@click.command("import")
@_dry_run
@options.folder
@options.as_json
def take_over(dry_run: bool, cwd: str | None, as_json: bool) -> None:
    """Bring your set-up over from Claude Code and Codex.

    It copies your commands, rules, skills and MCP servers, and overwrites nothing.
    """
    from longstride.conventions import importing
    from longstride.home import Home, claude_folder, codex_folder
    from longstride.workspace.place import Place

    home = Home.find(os.environ)
    items = importing.take_over(home, Place.find(cwd).root, os.environ, dry_run=dry_run)
    if as_json:
        return emit(items)
    if not items:
        return say(f"Found nothing to import in {claude_folder(os.environ)} or {codex_folder(os.environ)}.")
    done = "would import" if dry_run else "imported"
    for it in sorted(items, key=lambda it: not it.imported):
        verb = (f"{done:<13}", "green") if it.imported else (f"{'skipped':<13}", "yellow")
        say(verb, f"{it.kind} {it.name}", f": {it.note}" if it.note else "", (f"  ({it.source})", "dim"))
    return say(f"{done.capitalize()} {sum(it.imported for it in items)} of {len(items)} into {home.config.parent}.")


@click.command()
@flag(
    "--older-than", metavar="TIME", default="30d", help="Remove what was not used for so long, like 7d. Default: 30d."
)
@_dry_run
@options.as_json
def gc(older_than: str, dry_run: bool, as_json: bool) -> None:
    """Free disk space, by removing old sessions and goals.

    All that only they needed goes too. A session that runs, waits at a gate or belongs to an unfinished goal stays,
    and so do your project's and your own notes.
    """
    from rich.filesize import decimal

    from longstride.agent.retention import collect

    age = period("--older-than", older_than)
    with open_journal() as journal:
        result = collect(journal, age, dry_run=dry_run)
    freed = dict(+result.freed)
    if as_json:
        return emit(vars(result) | {"freed": freed, "bytes": sum(freed.values()), "dry_run": dry_run})
    for name, reason in result.kept.items():
        say((f"Kept {name}: {reason}.", "dim"))
    which = f": {some(result.sessions)}" if result.sessions else ""
    removed = count(len(result.sessions), "session")
    if result.goals:
        removed = f"{count(len(result.goals), 'goal')} and {removed}"
    say(f"{'Would remove' if dry_run else 'Removed'} {removed} not used for {older_than}{which}.")
    parts = f" ({', '.join(f'{kind} {decimal(size)}' for kind, size in freed.items())})" if freed else ""
    return say(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(freed.values()))}{parts}.")


@click.command()
@click.argument("shell", type=options.choice("bash", "zsh", "fish"))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for tab completion in your shell.

    \b
      bash, in ~/.bashrc:   eval "$(stride completion bash)"
      zsh, in ~/.zshrc:     eval "$(stride completion zsh)"
      fish:                 stride completion fish > ~/.config/fish/completions/stride.fish
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "stride", "_STRIDE_COMPLETE").source())


COMMANDS = (memory, config, take_over, gc, completion)
