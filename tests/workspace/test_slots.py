import asyncio
import os
from contextlib import asynccontextmanager

import pytest
from scratch import needs

from longstride.home import Home
from longstride.journal.blobs import Blobs
from longstride.journal.records import Variant
from longstride.proof.trials import Subject, Trials
from longstride.settings import Backend, Check, Settings
from longstride.workspace import slots
from longstride.workspace.ignored import Author, survey
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.workspace import Workspace

BACKENDS = [Backend.BUBBLEWRAP, Backend.LANDLOCK, Backend.NONE]


class Bench:
    """A project's slots, used as a goal's runner uses them."""

    def __init__(self, project):
        self.project, self.home = project, Home.find(project.env)
        self.snapshots = Snapshots(self.place, self.home.project(project.root), self.home.session("user") / "index")
        self.snapshots.open()

    @property
    def place(self):
        return Place.find(self.project.root)

    def tree(self, edits={}):  # noqa: B006
        versions = {name: text and self.snapshots.store(text.encode()) for name, text in edits.items()}
        return self.snapshots.edited(self.snapshots.take(), versions)

    def take(self, owner="one"):
        return slots.take(self.home, self.place, owner, self.project.env)

    def fill(self, slot, edits={}, mark=""):  # noqa: B006
        slot.fill(tree := self.tree(edits), self.project.git("rev-parse", "HEAD").strip(), mark)
        return tree

    @asynccontextmanager
    async def open(self, slot, backend=Backend.NONE, **settings):
        needs(backend)
        self.settings = Settings(sandbox=backend, **settings)
        workspace = Workspace(slot.place, self.home, f"in-{slot.number}", self.project.env, lambda text: text)
        await workspace.configure(self.settings)
        try:
            yield workspace
        finally:
            await workspace.close()

    async def check(self, workspace, check, variant=Variant.CURRENT, tree=None):
        tree = tree or await workspace.snapshot()
        ignored = survey(workspace.place.root, workspace.snapshots.ignored(), lambda *_: Author.USER)
        blobs = Blobs(self.home.folder("blobs"))
        trials = Trials(workspace, self.settings, blobs, lambda _: None)
        run = await trials.run(check, Subject(variant, tree, ignored), "key", hidden=False, only=())
        return run.exit_code, blobs.get(run.output).decode()


@pytest.fixture
def bench(project):
    return Bench(project)


async def sh(workspace, command):
    job = (await workspace.shell()).start(1, command, workspace.place.cwd, workspace.outputs / "1")
    await job.wait(60)
    output = job.news(10_000)[0]
    job.close()
    return output


@pytest.mark.parametrize("sandbox", BACKENDS)
def test_work_in_a_slot_sees_git_and_ignored_files_and_leaves_the_users_alone(project, bench, sandbox):
    project.git("tag", "-a", "v1", "-m", "First")
    project.git("config", "user.name", 'Own "Nick" Name')
    project.write({"local/check.sh": f"cat {project.root}/calc.py\n", ".env": "KEY=1\n", "draft": "uncommitted\n"})
    project.write({".git/info/exclude": "*.mine\n", "notes.mine": "mine\n"})
    bench.snapshots.take()
    before = project.sh("git status --porcelain; git for-each-ref; cat calc.py")

    async def work():
        with bench.take() as slot:
            async with bench.open(slot, sandbox) as workspace:
                start = bench.fill(slot, {"notes.mine": None})
                assert await workspace.snapshot([".env"]) == start
                seen = await sh(workspace, "git status -s; git describe; cat .env notes.mine; echo $STRIDE_SLOT")
                assert seen == "?? draft\nv1\nKEY=1\nmine\n1\n"
                seen = await sh(
                    workspace, f"echo new > {project.root}/calc.py; git commit -qam X; git log -1 --format=%an"
                )
                assert seen == 'Own "Nick" Name\n'
                assert workspace.locate(f"{project.root}/calc.py").read_text() == "new\n"
                check = Check(
                    f"sh local/check.sh; cat {project.root}/calc.py; git describe --abbrev=0; echo $STRIDE_SLOT"
                )
                assert await bench.check(workspace, check) == (0, "new\nnew\nv1\n1\n")
                old = project.read("calc.py")
                assert await bench.check(workspace, check, Variant.BASELINE, start) == (0, f"{old}{old}v1\n1\n")
                if sandbox is not Backend.NONE:
                    await sh(
                        workspace, f"cd {project.root.parent}; echo x >> project/calc.py; rm project/.git/refs/tags/v1"
                    )
                    await sh(workspace, "rm -rf $(cat .git/objects/info/alternates)/*")
                unchanged = os.stat(slot.place.root / "tests/test_calc.py").st_mtime_ns
                assert bench.fill(slot, {"notes.mine": None, "draft": None}) == await workspace.snapshot()
                assert await sh(workspace, "git status -s; git log --format=%s") == "Work\n"
                assert os.stat(slot.place.root / "tests/test_calc.py").st_mtime_ns == unchanged

    asyncio.run(work())
    assert project.sh("git status --porcelain; git for-each-ref; cat calc.py") == before
