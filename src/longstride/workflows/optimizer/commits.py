"""The branch on which kept candidates collect. Blocking."""

import shlex

from longstride.goals.branch import Repository
from longstride.proof import bases
from longstride.workflows.optimizer.history import History
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Snapshots

UNCOMMITTED = "Uncommitted work, as the optimizer found it"


def working_tree(snapshots: Snapshots) -> str:
    """Without the `.env` files that snapshots keep for undo."""
    return snapshots.edited(snapshots.take(), dict.fromkeys(snapshots.ignored_but_taken()))


def at_head(snapshots: Snapshots, repository: Repository) -> tuple[str | None, str]:
    """The user's commit, and its tree."""
    if head := repository.head():
        return head, snapshots.edited(
            bases.choose(snapshots, head, {})[1], dict.fromkeys(snapshots.ignored_but_taken())
        )
    tree = snapshots.take()
    return None, snapshots.edited(tree, dict.fromkeys(snapshots.files(tree)))


def first(snapshots: Snapshots, repository: Repository, head: str | None, committed: str, tree: str) -> str:
    changes = snapshots.changes(committed, tree)
    for path in repository.in_submodules(head, changes):
        del changes[path]
    return head if head and not changes else repository.commit(head, changes, UNCOMMITTED)


def how_to_take(history: History, place: Place) -> str:
    """As a patch, since a merge would not go over the uncommitted work that the branch starts with."""
    baseline, best = history.kept[0], history.kept[-1]
    assert baseline.commit and best.commit
    git = "git" + f" -C {shlex.quote(str(place.root))}" * (place.cwd != place.root)
    return (
        f"The best is round {best.round}, on the branch {baseline.branch}. To bring it into your files:\n"
        f"  {git} diff-tree -p --binary {baseline.commit[:10]} {best.commit[:10]} | {git} apply"
    )
