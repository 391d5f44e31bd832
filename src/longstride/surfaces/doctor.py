"""What works on this machine, found by trying it."""

import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from longstride.agent import hooks
from longstride.agent.catalogue import Folder
from longstride.errors import StrideError
from longstride.home import Home
from longstride.journal.records import Permission
from longstride.journal.store import Journal
from longstride.models.choice import choose
from longstride.models.client import Model
from longstride.policy import config, scripts
from longstride.policy.grants import Grants
from longstride.policy.secrets import Secrets
from longstride.settings import Backend, Hook, Settings
from longstride.text import count, one_line
from longstride.tools.servers import Host, ServerFault, Servers
from longstride.workspace.git import git
from longstride.workspace.place import Place
from longstride.workspace.programs import Programs
from longstride.workspace.sandbox import backends, bubblewrap
from longstride.workspace.sandbox.rules import Rules
from longstride.workspace.shell import Shell
from longstride.workspace.workspace import rules_for


class Health(StrEnum):
    GOOD = "ok"
    LIMITED = "limited"
    BROKEN = "broken"


@dataclass(frozen=True)
class Finding:
    topic: str
    health: Health
    text: str


async def examine(cwd: Folder) -> list[Finding]:
    place, environ = Place.find(cwd), dict(os.environ)
    home, settings, findings = Home.find(environ), Settings(), [_git(place)]
    topic, grants = "journal", []
    try:
        with Journal(home) as journal:
            free = shutil.disk_usage(home.state).free
            room = f"{free / 2**30:.1f} GB free" + (f" in {home.state}" if journal.shared else "")
            findings.append(Finding(topic, _good(free > 2**28), f"{journal.address}, {room}"))
            if journal.shared or home.blobs_url or journal.lacks_store():
                findings.append(_blobs(journal))
            topic = "settings"
            settings, notes = config.load(journal, place.root, config.ProjectSettings.read(place.root), environ)
            findings.append(Finding(topic, _good(not notes), "\n".join([f"yours go in {home.config}", *notes])))
            grants = Grants(journal, place.root).held_by(None)
    except (StrideError, OSError) as error:
        findings.append(Finding(topic, Health.BROKEN, str(error)))
    try:
        rules_for(place, home, environ, settings)
        findings.append(Finding("workspace", Health.GOOD, f"{place.root}{'' if place.git_dir else ' (outside git)'}"))
    except StrideError as error:
        findings.append(Finding("workspace", Health.LIMITED, str(error)))
    search = "ripgrep" if shutil.which("rg") else "git grep; installing ripgrep makes it faster"
    return [
        *findings,
        await _model(settings, environ),
        await _sandbox(settings, place),
        Finding("search", Health.GOOD, search),
        _browser(settings, place, environ),
        *(_hook(hook, place, grants) for hook in settings.hooks),
        *await _servers(settings, place, home, environ, grants),
    ]


def _git(place: Place) -> Finding:
    try:
        return Finding("git", Health.GOOD, git("--version", cwd=place.cwd).decode().strip())
    except (StrideError, OSError) as error:
        return Finding("git", Health.BROKEN, str(error))


def _blobs(journal: Journal) -> Finding:
    from longstride.journal.objects import objects_of

    blobs = journal.blobs
    if journal.lacks_store():
        return Finding("blobs", Health.LIMITED, "This journal has some in an object store. Set STRIDE_BLOBS to it.")
    if not journal.home.blobs_url:
        return Finding("blobs", Health.LIMITED, f"{blobs.address}, which other machines cannot read. Set STRIDE_BLOBS.")
    try:
        objects_of(journal.home).try_out()
    except StrideError as error:
        return Finding("blobs", Health.BROKEN, str(error))
    return Finding("blobs", Health.GOOD, f"{blobs.address}: an object was written, read and removed")


def _browser(settings: Settings, place: Place, environ: dict[str, str]) -> Finding:
    """It starts nothing. A missing one is no fault, unless the user has set one."""
    from longstride.tools.browser import installed

    try:
        installed.playwright()
        return Finding("browser", Health.GOOD, str(installed.chromium(settings, environ, [place.root])))
    except StrideError as error:
        if settings.browser or settings.browser_profile:
            return Finding("browser", Health.LIMITED, str(error))
        return Finding("browser", Health.GOOD, f"optional, and not set up\n{error}")


def _hook(hook: Hook, place: Place, grants: list[Permission]) -> Finding:
    """It is not run, since it could do anything."""
    faults = [f"but {it}" for it in hooks.misnamed(hook)]
    faults += [
        f"but {scripts.name_in(it)} is not as you trusted it; `stride trust` allows it"
        for it in hooks.unvouched([hook], place, grants)
    ]
    return Finding("hook", _good(not faults), "\n".join([f"{hook.on}: {one_line(hook.command)}", *faults]))


async def _servers(
    settings: Settings, place: Place, home: Home, environ: dict[str, str], grants: list[Permission]
) -> list[Finding]:
    programs, secrets = Programs(environ, place.root), Secrets(environ, [place.root])
    host = Host(place, home, environ, secrets, programs, lambda: grants, lambda _: None)
    servers = Servers(settings.mcp_servers, host)
    try:
        survey = await servers.survey(list(settings.mcp_servers))
        await servers.close()
    finally:
        await programs.close()
    findings = []
    for name, found in survey.items():
        if isinstance(found, ServerFault):
            said = [one_line(line, 200) for line in found.said.splitlines()[-5:]]
            findings.append(Finding("mcp", Health.LIMITED, "\n".join([str(found), *said])))
        else:
            text = f"{name}: {count(len(found), 'tool')}, {sum(it.read_only for it in found.values())} read-only"
            findings.append(Finding("mcp", Health.GOOD, text))
    return findings


def _good(good: bool) -> Health:
    return Health.GOOD if good else Health.LIMITED


async def _model(settings: Settings, environ: dict[str, str]) -> Finding:
    try:
        choice = await choose(settings.model, settings.base_url, environ)
        await Model(choice, environ=environ, key_command=settings.key_command).aclose()
    except StrideError as error:
        return Finding("model", Health.LIMITED, str(error))
    return Finding("model", Health.GOOD, f"{choice.note or choice.model} (no request was sent)")


async def _sandbox(settings: Settings, place: Place) -> Finding:
    if settings.remote:
        from longstride.workspace.remote.trial import try_out

        try:
            lines = await try_out(settings, os.environ, place.root)
        except StrideError as error:
            return Finding("sandbox", Health.BROKEN, str(error))
        return Finding("sandbox", _good(len(lines) == 1), "\n".join(lines))
    try:
        backend = backends.choose(settings.sandbox, place.root)
        if backend is not Backend.NONE and not await _stops_a_write(backend):
            return Finding("sandbox", Health.BROKEN, f"{backend} starts, but did not behave. Try another --sandbox.")
    except StrideError as error:
        return Finding("sandbox", Health.BROKEN, re.sub(r" (Run )?`stride doctor`.*", "", str(error)))
    holds = (
        "none, so `auto` asks before each change"
        if backend is Backend.NONE
        else f"{backend}: an outside write was stopped"
    )
    lines = [holds, *(f"but {gap}" for gap in backends.gaps(backend))]
    if backend in (Backend.LANDLOCK, Backend.NONE) and (cause := bubblewrap.fault()):
        lines.append(
            f"bubblewrap would stop more, but cannot be used: {cause}.\nInstall the `bubblewrap` package; "
            "Ubuntu 24.04 also needs an AppArmor profile for it, and a container needs user namespaces."
        )
    elif backend is Backend.BUBBLEWRAP and not bubblewrap.has_overlays():
        lines.append("but proofs use copied checkouts; bubblewrap 0.11 mounts them in place, which is more faithful")
    return Finding("sandbox", _good(len(lines) == 1), "\n".join(lines))


async def _stops_a_write(backend: Backend) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        shell = await Shell({}, bytes, None).open(backend, Rules().showing([folder]))
        try:
            job = shell.start(1, "echo ran; echo x > escaped", folder, folder / "log")
            await job.wait(10)
            output, _ = job.news(1000)
            job.close()
        finally:
            await shell.close()
        return output.startswith("ran") and not (folder / "escaped").exists()
