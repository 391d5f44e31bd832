"""The `verify` tool, which is `stride verify` with the flags that the user gave the server."""

from collections.abc import Mapping
from typing import Any

from longstride.agent import verification
from longstride.agent.observer import Observer
from longstride.journal.records import Outcome
from longstride.surfaces import summary
from longstride.surfaces.mcp.calls import HIDDEN, Caller
from longstride.surfaces.mcp.tools import Checked, Verified, Verify
from longstride.workspace.place import Place

_MOST_NAMES = 50
_ALTERED = (
    "Put those tests or settings back and fix the code. If the change is right, tell the user why: only they can "
    "allow it, by starting `stride mcp` with --unprotect."
)
_NEXT = {
    Outcome.VERIFIED: "Nothing, as long as no file changes.",
    Outcome.UNVERIFIED: "Pass `checks` that show the task is done, or tell the user that it is not proved.",
    Outcome.FAILED: "The work is not done. Mend it, and verify again.",
    Outcome.ERROR: "Nothing was proved. Mend the cause, or tell the user.",
}


class _Watch(Observer):
    def __init__(self, caller: Caller) -> None:
        self._caller, self.notices = caller, list[str]()

    def busy(self, text: str) -> None:
        self._caller.progress(text)

    def notice(self, text: str) -> None:
        self.notices.append(text)


async def verify(asked: Verify, caller: Caller, place: Place, base: str | None, flags: Mapping[str, Any]) -> Verified:
    options, watch = dict(flags), _Watch(caller)
    if asked.checks:  # those on the server's command line cannot be dropped
        options |= {"checks": list(dict.fromkeys([*flags.get("checks", ()), *asked.checks])), "no_check": False}
    result = await verification.verify(base, options, cwd=place.cwd, observer=watch)
    proof, hidden = result.proof or {}, [it["command"] for it in result.checks if it["hidden"]]
    caller.discretion.hide(hidden)  # the base's settings may name others than the workspace's do
    altered = result.outcome is Outcome.FAILED and bool(result.reason)
    reason = summary.meaning(result.outcome, None if altered else result.reason, checked=bool(result.checks))
    return Verified(
        outcome=result.outcome,
        reason=reason.replace("--check CMD", "`checks`").replace("--check", "`checks`"),
        checks=[
            Checked(command=HIDDEN, passed=it["passed"])
            if it["hidden"]
            else Checked(command=it["command"], passed=it["passed"], tests=it["tests"], flaky=bool(it["flaky"]))
            for it in result.checks
        ],
        problems=proof.get("problems", []) * (result.outcome is not Outcome.ERROR),  # which the reason repeats
        changed=_first(result.changed),
        # Nothing says which of these tests are a hidden check's.
        fixed=[] if hidden else _first(proof.get("fixed", [])),
        altered=_first([*proof.get("altered", []), *proof.get("ignored", [])]),
        uncovered=_first(proof.get("uncovered", [])),
        base=proof.get("base", ""),
        tree=proof.get("tree", ""),
        notices=watch.notices,
        next=_ALTERED if altered else _NEXT[result.outcome],
    )


def _first(names: list[str]) -> list[str]:
    return [*names[:_MOST_NAMES], *[f"[and {len(names) - _MOST_NAMES:,} more]"] * (len(names) > _MOST_NAMES)]
