"""The git remote through which commits reach other machines. All of it blocks."""

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal.blobs import digest
from longstride.text import one_line
from longstride.workspace.git import git, program
from longstride.workspace.sandbox.lookup import path_outside

LONGEST = 1800
_TRANSPORTS = "file:git:ssh:http:https"
# A transfer that has stalled ends by itself, so that it can be tried again.
_SETTINGS = ("core.hooksPath=/dev/null", "gc.auto=0", "maintenance.auto=false", "http.lowSpeedLimit=1")


class RemoteFault(StrideError):
    retry_after = 0.0


class Rejected(RemoteFault):
    """The remote has a ref at another commit than was expected."""


def address(root: Path, given: str) -> str:
    """As every machine must spell it. `given` is a URL, a path, or the name of one of the repository's remotes."""
    given = given.strip()
    if not given or given.startswith("-") or not given.isprintable() or re.match(r"[\w+.-]+::", given):
        raise UsageError(f"--remote {one_line(given, 60)!r} is no git address. Give a URL, a path or a remote's name.")
    url = os.fsdecode(git("config", "--get", f"remote.{given}.url", cwd=root, ok=range(256))).strip() or given
    if "://" not in url:
        return url if ":" in url.partition("/")[0] else str(Path(url).expanduser().resolve())
    parts = urlsplit(url)
    if parts.password or (parts.username and parts.scheme.startswith("http")):
        raise UsageError(
            "The remote's URL holds a login, which would be stored for all to read. Leave it out, and give each "
            "machine a git credential helper or an SSH key."
        )
    return url


def plain(url: str) -> str:
    """The same for the usual spellings of one remote."""
    return url.strip().removeprefix("file://").rstrip("/").removesuffix(".git")


def own_clone(home: Home, url: str, name: str) -> Path:
    """A repository among our state, which has only what has been fetched into it."""
    folder = home.folder("clones", digest(plain(url).encode())[:16], name or "project")
    with home.lock(f"clone-{folder.parent.name}"):
        git("init", "--quiet", "--template=", cwd=folder)
        git("config", "remote.origin.url", url, cwd=folder)
    return folder


class Remote:
    def __init__(self, url: str, root: Path) -> None:
        """`root` is the repository here."""
        self.url, self._root = url, root

    def fetch(self, *refspecs: str) -> None:
        self._git("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", *refspecs)

    def push(self, *refspecs: str, expecting: str | None = None) -> None:
        """With `expecting`, as `REF:COMMIT`, that ref may be moved anywhere as long as it is still there."""
        lease = [f"--force-with-lease={expecting}"] if expecting else []
        self._git("push", "--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", *lease, *refspecs)

    def refs(self, *patterns: str) -> dict[str, str]:
        lines = os.fsdecode(self._git("ls-remote", *patterns)).splitlines()
        return {name: commit for commit, _, name in (line.partition("\t") for line in lines)}

    def _git(self, verb: str, *words: str) -> bytes:
        """Unlike our other calls to git, it has the user's `GIT_SSH_COMMAND` and the like."""
        flags, names = [it for it in words if it.startswith("--")], [it for it in words if not it.startswith("--")]
        settings = [word for setting in (*_SETTINGS, "http.lowSpeedTime=60") for word in ("-c", setting)]
        local = r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|.*OBJECT_DIRECTOR.*)"
        environ = {name: it for name, it in os.environ.items() if not re.fullmatch(local, name)}
        environ |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": _TRANSPORTS, "LC_ALL": "C"}
        environ["PATH"] = path_outside([self._root], environ)
        command = [program(), *settings, verb, *flags, "--", self.url, *names]
        try:
            done = subprocess.run(
                command, cwd=self._root, env=environ, input=b"", capture_output=True, timeout=LONGEST,
                start_new_session=True,
            )  # fmt: skip
        except subprocess.TimeoutExpired as error:
            raise RemoteFault(f"The git remote {self.url} did not finish a {verb} in {LONGEST} s.") from error
        if not done.returncode:
            return done.stdout
        said = re.sub(r"://[^/\s]*@", "://", done.stderr.decode(errors="replace"))
        if re.search(r"\((non-fast-forward|fetch first|stale info)\)|cannot lock ref|failed to update ref", said):
            raise Rejected(f"The git remote {self.url} refused a {verb}: {one_line(said, 300)}")
        raise RemoteFault(
            f"Cannot {verb.replace('ls-remote', 'read')} with the git remote {self.url}: {one_line(said, 300)} "
            "See that every machine can reach it, and may push there."
        )
