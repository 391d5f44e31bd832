"""`stride config`: the settings as they hold here, and changing their files."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import completing, options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say, tell

if TYPE_CHECKING:
    from longstride.conventions.settings_file import SettingsFile
    from longstride.home import Home

_which = options.together(
    flag("--project", is_flag=True, help="Use the project's .stride/config.toml, in place of your own file."),
    options.folder,
    options.as_json,
)


_key = click.argument("key", shell_complete=completing.keys)


@click.group(invoke_without_command=True)
@_which
@click.pass_context
def config(context: click.Context, /, **flags: Any) -> None:
    """Show or change settings. With no command, show each value that holds here, and where it comes from."""
    context.default_map = dict.fromkeys(config.commands, flags)
    if not context.invoked_subcommand:
        context.invoke(show, **flags)


@config.command()
@_which
def show(project: bool, cwd: str | None, as_json: bool) -> None:
    """Show every setting with its source. Secrets are hidden."""
    from longstride.conventions.settings_view import written

    rows = _effective(project, cwd)
    if as_json:
        return emit(rows)
    for key, row in sorted(rows.items(), key=lambda item: item[1]["source"] == "default"):
        line, usual = f"{key} = {written(row['value'])}", row["source"] == "default"
        say((f"{line:<50}", "dim" if usual else ""), (f"  # {row['source']}", "dim"))
    return None


@config.command()
@_key
@_which
def get(key: str, project: bool, cwd: str | None, as_json: bool) -> None:
    """Print the value that holds here. Exits 1 if there is none."""
    from longstride.conventions.settings_view import known, path_of, written

    top, *below = known(path_of(key))
    row = _effective(project, cwd).get(top, {"value": None, "source": "default"})
    value = row["value"]
    for name in below:
        value = value.get(name) if isinstance(value, dict) else None
    if as_json:
        emit(row | {"key": key, "value": value})
    elif value is not None:
        say(value if isinstance(value, str) else written(value))
    sys.exit(value is None)


@config.command("set", context_settings={"ignore_unknown_options": True})
@_key
@click.argument("values", metavar="VALUE...", nargs=-1, required=True)
@_which
def change(key: str, values: tuple[str, ...], project: bool, cwd: str | None, as_json: bool) -> None:
    """Set a key. VALUE is text or TOML, and several make a list.

    \b
      stride config set model anthropic/claude-opus-5-5
      stride config set --project checks "pytest -q" "ruff check ."
      stride config set mcp_servers.docs.url https://docs.example.com/mcp
    """
    from longstride.conventions.settings_file import put
    from longstride.conventions.settings_view import known, path_of, readings

    home, file = _file(project, cwd)
    keys, faults = known(path_of(key)), []
    with home.lock("settings"):
        for value in readings(keys, values):
            put(document := file.document(), keys, value)
            try:
                file.check(content := file.encoded(document))
            except UsageError as error:
                faults.append(error)
                continue
            file.write(content)
            return _changed(f"Set {key} in {file.path}.", file, keys[0], as_json)
    raise UsageError(f"{faults[0]} Nothing was changed.")


@config.command()
@_key
@_which
def unset(key: str, project: bool, cwd: str | None, as_json: bool) -> None:
    """Take a key out of the settings file, even a wrong one."""
    from longstride.conventions.settings_file import take
    from longstride.conventions.settings_view import known, path_of

    home, file = _file(project, cwd)
    with home.lock("settings"):
        if not take(document := file.document(), path_of(key)):
            known(path_of(key))
            return tell({"path": str(file.path), "changed": False}, f"{file.path} does not set {key}.", as_json=as_json)
        content = file.encoded(document)
        if not _fault(file, file.content()) and (fault := _fault(file, content)):
            raise UsageError(f"{fault} Nothing was changed.")
        file.write(content)
    return _changed(f"Took {key} out of {file.path}.", file, None, as_json)


@config.command()
@_which
def edit(project: bool, cwd: str | None, as_json: bool) -> None:
    """Open the settings file in your editor. It is saved only once it is valid; until then your draft is kept."""
    from longstride.conventions.settings_file import write_private
    from longstride.journal.blobs import digest

    home, file = _file(project, cwd)
    before = file.content()
    # Named after what it started from, so that an old draft never takes back a later change.
    draft = home.folder("drafts") / f"config-{digest(os.fsencode(file.path) + before)[:12]}.toml"
    if not draft.exists():
        write_private(draft, before)
    click.edit(filename=str(draft))
    while fault := _fault(file, draft.read_bytes()):
        say((fault, "red"), err=True)
        if not (sys.stdin.isatty() and click.confirm("Edit it again?", default=True, err=True)):
            raise UsageError(f"Nothing was changed. `stride config edit` opens your draft again: {draft}")
        click.edit(filename=str(draft))
    with home.lock("settings"):
        if file.content() != before:
            raise UsageError(f"{file.path} was changed meanwhile, and stays so. Your draft is {draft}.")
        if changed := (content := draft.read_bytes()) != before:
            file.write(content)
    draft.unlink()
    if changed:
        return _changed(f"Saved {file.path}.", file, None, as_json)
    return tell({"path": str(file.path), "changed": False}, "Nothing was changed.", as_json=as_json)


@config.command()
@_which
def path(project: bool, cwd: str | None, as_json: bool) -> None:
    """Print where the settings file is."""
    where = str(_file(project, cwd)[1].path)
    tell({"path": where}, where, as_json=as_json)


def _file(project: bool, cwd: str | None) -> tuple["Home", "SettingsFile"]:
    from longstride.conventions.settings_file import SettingsFile
    from longstride.home import Home
    from longstride.workspace.place import Place

    home = Home.find(os.environ)
    return home, SettingsFile.of(home, Place.find(cwd).root if project else None)


def _effective(project: bool, cwd: str | None) -> dict[str, dict[str, Any]]:
    from longstride.conventions.settings_view import effective
    from longstride.workspace.place import Place

    with open_journal() as journal:
        rows, notes = effective(journal, Place.find(cwd).root, os.environ)
    for note in notes:
        say((note, "yellow"), err=True)
    return {key: row for key, row in rows.items() if not project or "project" in row["source"]}


def _fault(file: "SettingsFile", content: bytes) -> str | None:
    try:
        file.check(content)
    except UsageError as error:
        return str(error)
    return None


def _changed(message: str, file: "SettingsFile", key: str | None, as_json: bool) -> None:
    from longstride.policy.config import VARIABLES, ProjectSettings

    tell({"path": str(file.path), "changed": True}, message, as_json=as_json)
    if fault := _fault(file, file.content()):
        say((fault, "yellow"), err=True)
    elif file.root and (withheld := ProjectSettings.read(file.root).needing_trust):
        say((f"`stride trust` must allow the changed file to set {', '.join(withheld)}.", "yellow"), err=True)
    if key in VARIABLES and os.environ.get(VARIABLES[key]):
        say((f"{VARIABLES[key]} is set, and wins over the file.", "yellow"), err=True)
