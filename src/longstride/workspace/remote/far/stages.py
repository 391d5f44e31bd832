"""Where one sandbox's commands run, under which rules, and what a check leaves there. Every method blocks."""

import os
import re
from contextlib import suppress
from pathlib import Path

from longstride.home import Home, user_folder
from longstride.settings import Backend
from longstride.workspace import caches, environment
from longstride.workspace.checkouts import lay_in
from longstride.workspace.files import remove
from longstride.workspace.ignored import Survey
from longstride.workspace.place import Place
from longstride.workspace.remote import contents
from longstride.workspace.remote.far.site import Site
from longstride.workspace.remote.link import Order, Talk
from longstride.workspace.sandbox import bubblewrap
from longstride.workspace.sandbox.rules import PACKAGE, Access, Rules, base_rules


class Stage:
    def __init__(self, site: Site, id: int, *, copy: bool) -> None:
        self._site, self.folder, root = site, site.folder / "stages" / str(id), site.mirror.root
        self.report = self.folder / ".report"
        self.report.mkdir(parents=True)
        self.mirror = site.mirror.copy_to(self.folder / root.name / root.name) if copy else site.mirror
        self.rules, self.began = Rules(), 0.0
        self._cache = self._packages = site.folder / "cache/commands"

    def set(self, backend: Backend, environ: dict[str, str], order: Order) -> Order:
        site, command, check = self._site, order["command"], order["cache"] != "commands"
        place = Place(site.mirror.root, site.mirror.root / order["cwd"])
        self._cache = self._packages.with_name(order["cache"])
        for folder in (self._cache, self._packages):
            folder.mkdir(parents=True, exist_ok=True)
        user, access = user_folder(environ).resolve(), Access.WRITE if order["writable"] else Access.READ
        state = Path(environ.get("STRIDE_HOME") or user / ".local/state/longstride")
        home = Home(site.folder.parent, user / ".config/longstride/config.toml", (state,))
        rules = base_rules(place, home, environ, writable=order["writable"])
        added = [(user / name).resolve() for name in order["add_dirs"]]
        added = [it for it in added if it.is_dir() and not any(own.is_relative_to(it) for own in (user, site.folder))]
        rules = rules.giving(access, [it for it in added if rules.access(it) is not Access.HIDDEN])
        rules = rules.giving(Access.READ, [PACKAGE.parent, site.git_dir, self._packages]).showing_named(command)
        rules = rules.giving(Access.READ, [place.root / ".git"] * site.has_git)
        rules = rules.giving(Access.WRITE, [self._cache, *[self.report] * check])
        environ = environment.confined(
            environ, self._cache, place.root, also_packages=self._packages if check else None
        )
        root, cwd = place.root, place.cwd
        if self.mirror is not site.mirror:
            overlays = backend is Backend.BUBBLEWRAP and bubblewrap.has_overlays()
            ignored = Survey(list(order["ignored"]), sizes=order["ignored"])
            copy = lay_in(place, self.mirror.root, ignored, without=set(order["without"]), overlays=overlays)
            if site.has_git:
                (copy.folder / ".git").write_text(f"gitdir: {site.git_dir}\n")
            rules = Rules({path: it for path, it in rules.paths.items() if path != place.root / ".git"})
            environ, rules = copy.environ(environ, command), copy.rules(rules)
            command, root, cwd = copy.command(command), copy.root, copy.cwd
        self.rules = rules
        paths = {"root": root, "cwd": cwd, "report": self.report, "cache": self._cache}
        return {"command": command, "environ": environ} | {key: str(path) for key, path in paths.items()}

    def arm(self, files: dict[str, str], packages: list[str] | None) -> None:
        """For a check: the code that records its tests, and caches with nothing stale in them."""
        (self.report / "events").mkdir()
        for name, text in files.items():
            (self.report / name).parent.mkdir(exist_ok=True)
            (self.report / name).write_bytes(os.fsencode(text))
            (self.report / name).chmod(0o755)
        caches.freshen(self._cache, packages)

    def send_evidence(self, talk: Talk, patterns: list[str]) -> None:
        """What our code recorded, and the files of these patterns that the check wrote."""
        caches.clear_bytecode(self._cache)
        for kind, top, globs in (("report", self.report, ["events/*"]), ("written", self.mirror.root, patterns)):
            found: set[Path] = set()
            for glob in globs:
                with suppress(OSError, ValueError, NotImplementedError):
                    found.update(top.glob(glob))
            for path in sorted(found):
                name, status = str(path.relative_to(top)), contents.status_of(path)
                if status and not re.search(r"(^|/)\.\./", name) and os.path.isfile(path) and not path.is_symlink():  # noqa: SIM102
                    if min(status.st_ctime, status.st_mtime) >= self.began and os.access(path, os.R_OK):
                        talk.say(name=f"{kind}/{name}", size=status.st_size)
                        talk.send(contents.read(path, status))

    def strike(self) -> None:
        remove(self.folder)
