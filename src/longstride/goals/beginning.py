"""Taking the user's working tree as the start of a goal, or of its next round."""

from longstride.goals import branch, rules
from longstride.goals.site import Site
from longstride.goals.state import Goal
from longstride.journal import goal_events as ge
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.undo import carried_over

UNCOMMITTED = "Uncommitted work, as the goal found it"


async def begin(site: Site, *, next_round: bool) -> None:
    """Until a todo has been worked on, it may be done again: the start follows the user's tree."""
    goal = site.goal
    last, head = goal.began, goal.head

    def take(snapshots: Snapshots) -> ge.Began | None:
        base, tree = site.start(snapshots)
        if last and (last.base, last.start.tree) == (base, tree):
            return ge.Began(last.round + 1, base, last.start, head, last.branch) if next_round and head else None
        commit = site.repository.start(base, tree, UNCOMMITTED)
        start = ge.Head(tree, commit, tree)
        if not (last and head and next_round):
            return ge.Began(last.round if last else 1, base, start, start, goal.branch)
        merged, conflicts = carried_over(snapshots, goal.applied or last.start.tree, head.tree, tree)
        if conflicts:  # the old branch keeps that work
            name = f"{branch.name_for(site.place.root, goal.terms.title, goal.id)}-{last.round + 1}"
            return ge.Began(last.round + 1, base, start, start, name)
        if merged == tree:
            return ge.Began(last.round + 1, base, start, start, last.branch)
        commit = site.repository.commit(
            commit, snapshots.changes(tree, merged), f"Earlier rounds of: {goal.terms.title}"
        )
        return ge.Began(last.round + 1, base, start, ge.Head(merged, commit, tree), last.branch)

    await site.bring(head)
    began = await site.git(take)
    packs = await site.share([began.start, began.head], None) if began else []

    def if_unchanged(now: Goal) -> rules.Events:
        wanted = (now.began, now.head) == (last, head) and (next_round or not now.worked)
        return [began, *packs] if began and wanted else []

    site.ledger.record(if_unchanged)
    await site.move_branch()
