"""`--pr`: one draft pull request with the proof, and what its CI and its reviewers say."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from longstride.errors import Outage, StrideError
from longstride.goals import rules, wording
from longstride.goals.forge import Forge
from longstride.goals.site import Site
from longstride.goals.state import Goal
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Decision, Permission, Verdict
from longstride.journal.store import new_id
from longstride.policy.gates import Gate, load_gate, open_gate
from longstride.policy.permissions import Need
from longstride.policy.secrets import Secrets
from longstride.text import clip, code, count, fenced, one_line, some, valid
from longstride.tools.quoting import quoted
from longstride.workspace.git import git, split

_WRITERS = ("OWNER", "MEMBER", "COLLABORATOR")
_FAILED = ("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE")
_LONGEST_BODY = 60_000


def consult(site: Site) -> Gate | None:
    """The gate on publishing the user's uncommitted work, if the branch holds any. It stops no todo."""
    goal, began = site.goal, site.goal.began
    if not (goal.options.pr and began) or began.base == began.start.commit:
        return None
    asked = goal.consulted
    gate = load_gate(site.journal, asked.gate) if asked else None
    if gate and not (gate.answer and gate.answer.decision is Decision.WITHDRAWN):
        return gate
    listing = ("diff-tree", "-r", "-z", "--root", "--name-only", "--no-commit-id", began.start.commit)
    names = list(map(valid, split(git(*listing, cwd=site.place.root))))
    question = f"The goal's branch starts with your uncommitted work on {some(names)}. May the pull request publish it?"
    consulted = ge.Consulted(new_id())
    if not site.ledger.record(lambda now: [consulted] * ((now.consulted, now.began) == (asked, began))):
        return consult(site)
    permissions = (Permission(Need.GOAL, began.start.commit),)
    opened = ev.GateOpened("", goal.created.root, question, permissions, "\n".join(names[:1000]), goal.id)
    return open_gate(site.journal, consulted.gate, opened)


async def publish(site: Site) -> None:
    goal, head, last = site.goal, site.goal.head, site.goal.pull
    assert head
    if (gate := consult(site)) and not gate.allowed:
        site.ledger.add(*[ge.Published(head.commit)] * bool(gate.answer))
        return
    forge, branch = Forge(site.place.root, site.environ), goal.branch
    title, body = map(Secrets(site.environ, [site.place.root], []).mask, (goal.terms.title, _body(goal)))
    try:
        await forge.push(head.commit, branch, last.commit if last and last.branch == branch else None)
        url = await forge.open_or_update(branch, title, body)
    except Outage as outage:
        raise Outage(str(outage), backing_off(goal.delays)) from outage
    site.ledger.add(ge.Published(head.commit, valid(url), branch))


def backing_off(failures: int) -> int:
    """GitHub asks for a minute at least, and for more each time. Its rate limits are by the hour."""
    return min(60 << min(failures, 6), 3600)


async def listen(site: Site) -> None:
    """What is new becomes one todo. It is outside text, so it is marked as data and can grant nothing."""
    goal, forge = site.goal, Forge(site.place.root, site.environ)
    assert goal.pull
    url, fields = goal.pull.url, "state,headRefOid,statusCheckRollup,reviews,comments"
    try:
        pull = await forge.json("pr", "view", url, "--json", fields)
        if pull["state"] != "OPEN":
            return site.ledger.add(ge.Heard(closed=True))
        on_lines = msgspec.json.Decoder().decode_lines(await forge.api(url, "/comments", "--paginate", "--jq=.[]"))
        news = {key: it for key, it in _remarks(pull, on_lines) if key not in goal.heard}
        for check in _failed(pull["statusCheckRollup"] or []) if pull["headRefOid"] == goal.pull.commit else ():
            # A goal may have stored the failure under the check's name alone.
            key, short = (f"{goal.pull.commit} {it}" for it in (_name(check), check.get("name")))
            if key not in goal.heard and short not in goal.heard:
                news[key] = await _failure(forge, check, "/".join(url.split("/")[-5:-2]))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise StrideError("gh did not print the JSON that it was asked for. Upgrade it.") from error
    text = Secrets(site.environ, [site.place.root], []).mask(valid(clip("\n\n".join(news.values()), 30_000)))
    task = wording.FEEDBACK.format(text="\n".join(quoted(text)))
    site.ledger.record(lambda goal: rules.hear(goal, tuple(news), task))
    return None


def _remarks(pull: dict[str, Any], on_lines: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Only of people who could change the repository themselves, since anyone can comment on a public one."""
    for it in [*pull["reviews"], *pull["comments"], *on_lines]:
        writer = (it.get("authorAssociation") or it.get("author_association")) in _WRITERS
        if (
            writer
            and it["body"]
            and not it.get("isMinimized")
            and it.get("state") not in ("APPROVED", "DISMISSED", "PENDING")
        ):
            where = f" at {it['path']}:{it.get('line') or it.get('original_line') or 1}" if "path" in it else ""
            yield str(it["id"]), f"A reviewer{where}:\n{it['body']}"


def _failed(checks: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """GitHub lists every run on a commit, also one that has been run again since."""
    for it in (it for it in checks if (it.get("conclusion") or it.get("state")) in _FAILED):
        ended = it.get("completedAt") or it.get("startedAt") or ""
        if not any(_name(other) == _name(it) and (other.get("startedAt") or "") > ended for other in checks):
            yield it


def _name(check: dict[str, Any]) -> str:
    return " / ".join(filter(None, map(check.get, ("workflowName", "name", "context"))))


async def _failure(forge: Forge, check: dict[str, Any], repository: str) -> str:
    link, log = check.get("detailsUrl") or check.get("targetUrl") or "", ""
    if job := re.search(r"/actions/runs/\d+/job/(\d+)", link):
        with suppress(StrideError):  # a log is there only once the whole run has ended
            log = await forge.gh("run", "view", "--repo", repository, "--job", job[1], "--log-failed")
    lines = [line.split("\t", 2)[-1] for line in log[-8000:].splitlines()]
    return "\n".join([f"CI failed: {_name(check)} {link}", *lines])


def _body(goal: Goal) -> str:
    """What agents and users wrote is set as code, so it can mention nobody and close no issue."""
    assert goal.head
    checks = [f"- {code(check.command)} passed" for check in goal.terms.checks]
    parts = [
        fenced(clip(goal.terms.text, 4000)) * bool(goal.terms.text),
        f"### Proof, at {goal.head.commit}",
        "\n".join(checks) or "The goal has no acceptance check, so it is **unverified**.",
        f"### {count(len(goal.landings), 'change')}",
    ]
    for landed in goal.landings:
        todos = [goal.todos[id] for id in (landed.todo, *landed.also)]
        proven = [
            f"{code(it.todo.check.command)} {'is retired' if it.retired else 'passed'}" for it in todos if it.todo.check
        ]
        facts = proven if proven and landed.proof.verdict is Verdict.PROVEN else ["**unproven**: it has no check"]
        facts += [f"changes to {code(some(list(landed.approved)))} were approved"] * bool(landed.approved)
        summary = code(one_line(landed.summary.partition("\n")[0], 150) or landed.todo)
        parts.append(f"- {landed.head.commit[:10]} {summary}: {'; '.join(facts)}")
    kept = []
    for part in filter(None, parts):
        kept.append(part)
        if sum(map(len, kept)) > _LONGEST_BODY:
            kept[-1] = "The commits tell the rest."
            break
    return "\n\n".join(kept) + "\n"
