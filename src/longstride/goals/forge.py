"""The user's remote and its pull requests, through their own `git` and `gh`."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from longstride.errors import Outage, StrideError, UsageError
from longstride.text import one_line
from longstride.tools.github import QUIET
from longstride.workspace.git import commit_of, git
from longstride.workspace.programs import Programs
from longstride.workspace.sandbox.lookup import path_outside

_SECONDS = 300
_LONGEST_TITLE = 256
_PASSING = re.compile(
    r"(?i)rate limit|submitted too quickly|(HTTP|returned error:) (429|5\d\d)|error connecting to|not resolve host"
)
_LOGIN = re.compile(r"(?<=://)[^/@\s]*@")


class Forge:
    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        """Raises if there is no `gh` or no remote. Neither program may come from the project's own folders."""
        path = path_outside([root], environ)
        if not shutil.which("gh", path=path):
            raise UsageError("--pr needs GitHub's `gh`, which is not installed. Install it and run `gh auth login`.")
        self._root, self._environ = root, {**environ, **QUIET, "PATH": path}
        current, remotes = self._git("symbolic-ref", "--quiet", "--short", "HEAD"), self._git("remote").split()
        wanted = [self._git("config", f"branch.{current}.remote"), "origin", *remotes[:1]]
        if not (remote := next((it for it in wanted if it in remotes), None)):
            raise UsageError("--pr needs a remote to push to. Add one with `git remote add origin URL`.")
        self._remote, self._url = remote, _LOGIN.sub("", self._git("config", f"remote.{remote}.url"))
        known = commit_of(root, f"refs/remotes/{remote}/{current}")
        self._base = [f"--base={current}"] if known and not current.startswith("stride/") else []

    async def vet(self) -> None:
        try:
            found = await self.gh("repo", "view", self._url, "--json", "isArchived,viewerPermission")
        except StrideError as error:
            raise UsageError(f"--pr could not open a pull request. {error}") from error
        if re.search(r'"isArchived":\s*true|"viewerPermission":\s*"(READ|TRIAGE)"', found):
            raise UsageError(f"--pr cannot write to {self._url} with your gh login. Make your own fork the remote.")

    async def push(self, commit: str, branch: str, last: str | None) -> None:
        """Over nothing but what the goal itself pushed `last`."""
        ref = f"refs/heads/{branch}"
        inert = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")
        only_this = ("--no-follow-tags", "--recurse-submodules=no", f"--force-with-lease={ref}:{last or ''}")
        await self._run("git", *inert, "push", *only_this, "--", self._remote, f"{commit}:{ref}")

    async def open_or_update(self, branch: str, title: str, body: str) -> str:
        """Looks first, so that a crash after opening one does not lead to a second. Gives its URL."""
        where = ("--repo", self._url, f"--head={branch}")
        found = await self.json("pr", "list", *where, "--state=open", "--json", "url,isCrossRepository")
        if ours := [str(it["url"]) for it in found if not it.get("isCrossRepository")]:
            # `gh pr edit` asks for a field that GitHub has retired, in the versions that distributions ship.
            await self.api(ours[0], "", "--method=PATCH", "--field=body=@-", "--silent", input=body)
            return ours[0]
        title = one_line(title, _LONGEST_TITLE) or branch
        words = ("pr", "create", *where, *self._base, "--draft", f"--title={title}", "--body-file", "-")
        return (await self.gh(*words, input=body)).strip().rpartition("\n")[2]

    async def api(self, pull: str, part: str, *words: str, input: str = "") -> str:
        """The REST route of the pull request at that URL, or of a part of it."""
        host, owner, name, _, number = pull.split("/")[-5:]
        return await self.gh(
            "api", f"repos/{owner}/{name}/pulls/{number}{part}", f"--hostname={host}", *words, input=input
        )

    async def json(self, *words: str) -> Any:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(await self.gh(*words))
        raise StrideError(f"`gh {words[0]} {words[1]}` did not print JSON. Upgrade gh, then `stride goal run` goes on.")

    async def gh(self, *words: str, input: str = "") -> str:
        return await self._run("gh", *words, input=input)

    async def _run(self, *words: str, input: str = "") -> str:
        programs = Programs(self._environ, self._root)
        try:
            done = await programs.run(shlex.join(words), {}, seconds=_SECONDS, input=input.encode(), most_output=2**24)
        finally:
            await programs.close()
        if done.exit_code != 0:
            name = "git push" if words[0] == "git" else " ".join(words[:3])
            said = one_line(_LOGIN.sub("", done.errors[-600:]), 600) if done.exit_code else f"no answer in {_SECONDS} s"
            if not done.exit_code or _PASSING.search(done.errors):
                raise Outage(f"`{name}` failed: {said.rstrip('.')}. `stride goal run` tries again.")
            raise StrideError(f"`{name}` failed: {said.rstrip('.')}. Mend that, then `stride goal run` goes on.")
        return done.output

    def _git(self, *args: str) -> str:
        return os.fsdecode(git(*args, cwd=self._root, ok=(0, 1))).strip()
