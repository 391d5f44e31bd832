import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from scratch import PYTHON, eventually, needs

from longstride.errors import StrideError
from longstride.home import Home
from longstride.journal.blobs import Blobs
from longstride.journal.records import Variant
from longstride.proof.trials import Subject, Trials
from longstride.settings import Backend, Check, Mode, Settings
from longstride.testing import call, edit, shell
from longstride.workspace import copies, slots
from longstride.workspace.ignored import Author, survey
from longstride.workspace.place import Place
from longstride.workspace.relocation import Move
from longstride.workspace.setup import SetupFailed, set_up, usual
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.workspace import Workspace

BACKENDS = [Backend.BUBBLEWRAP, Backend.LANDLOCK, Backend.NONE]
TODO = """
import asyncio, os
from msgspec import structs
from longstride.agent.observer import Observer
from longstride.agent.sitting import Sitting
from longstride.journal.store import Journal, Kind, Stream
from longstride.policy import config
from longstride.settings import Check
from longstride.workspace.slots import Home, Place, take

async def main(home):
    with Journal(home) as journal, take(home, Place.find(), "one", os.environ) as slot:
        root = slot.place.project
        settings = config.load(journal, root, config.ProjectSettings.read(root), os.environ)[0]
        settings = structs.replace(settings, checks=(Check("sh local/check.sh"),))
        stream = Stream("0123456789", Kind.SESSION, str(slot.place.root))
        async with Sitting(journal, stream, slot.place, settings, Observer()) as sitting:
            print((await sitting.turn("Fix add")).outcome)

asyncio.run(main(Home.find(os.environ)))
"""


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
        ignored = survey(
            workspace.place.root, await workspace.with_snapshots(Snapshots.ignored), lambda *_: Author.USER
        )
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


def listing(slot):
    root = slot.place.root
    names = (str(path.relative_to(root)) for path in root.rglob("*"))
    return sorted(name for name in names if not name.startswith(".git/"))


@pytest.mark.parametrize("sandbox", BACKENDS)
def test_installed_links_to_the_project_lead_into_the_slot(project, bench, sandbox, monkeypatch):
    project.commit({"src/app.py": "print('old')\n", "lib/index.js": "old\n", ".gitignore": "data/\n"})
    outside, site = project.folder / "venv", f"lib/python3.{sys.version_info.minor}/site-packages"
    project.sh(
        f"""for venv in .venv {outside}; do
            {PYTHON} -m venv --without-pip $venv; echo $PWD/src > $venv/{site}/app.pth
        done
        printf '#!%s\\nimport app' $PWD/.venv/bin/python > .venv/bin/app; chmod +x .venv/bin/app
        mkdir node_modules data; ln -s ../lib node_modules/near; ln -s $PWD/lib node_modules/far
        ln -s ../../venv/pyvenv.cfg node_modules/away; truncate -s 2M data/large; echo lent > data/small"""
    )
    monkeypatch.setattr(copies, "LARGEST", 2**20)
    project.env["PATH"] = f"{project.root}/.venv/bin:{project.env['PATH']}"
    project.env["NODE_PATH"] = str(outside)  # keeps it in view, though it is in /tmp
    command = f"app; {outside}/bin/python -c 'import app'; cat node_modules/*/index.js data/small"
    command += "; grep -c ^home node_modules/away"

    async def work():
        with bench.take() as slot:
            start = bench.fill(slot)
            bench.fill(slot, {"src/app.py": "print('new')\n", "lib/index.js": "new\n"})
            assert (slot.place.root / "data").is_symlink()
            async with bench.open(slot, sandbox) as workspace:
                assert await sh(workspace, command) == "new\n" * 4 + "lent\n1\n"
                assert await bench.check(workspace, Check(command), Variant.BASELINE, start) == (
                    0,
                    "old\n" * 4 + "lent\n1\n",
                )
                assert workspace.relocated(project.env)["PATH"].startswith(f"{slot.place.root}/.venv/bin:")
                if sandbox is not Backend.NONE:
                    await sh(workspace, "echo changed > data/small")

    asyncio.run(work())
    assert project.read("data/small") == "lent\n"


def test_in_read_only_mode_the_users_path_shows_the_slot_and_cannot_be_written(project, bench):
    async def work():
        with bench.take() as slot:
            bench.fill(slot, {"calc.py": "new\n"})
            async with bench.open(slot, Backend.BUBBLEWRAP, mode=Mode.READ_ONLY) as workspace:
                return await sh(workspace, f"cd {project.root}; (echo x > calc.py) 2>/dev/null; cat calc.py")

    assert asyncio.run(work()) == "new\n"


def test_a_slot_stays_with_its_owner_and_proofs_have_their_own(project, bench):
    with bench.take("one") as one, bench.take("two") as two, bench.take(None) as proof:
        assert [one.number, two.number, proof.number] == [1, 2, 3]
        bench.fill(one, mark="first")
        (one.place.root / "half").touch()
        with pytest.raises(StrideError, match="Another process"):
            bench.take("one")
    with bench.take("one") as again, bench.take("three") as three, bench.take(None) as proof:
        assert (again.mark, "half" in listing(again), three.number, proof.number) == ("first", True, 4, 3)
    slots.disown(bench.home, project.root, ["one", "three"])
    assert slots.owners(bench.home, project.root) == {"two"}
    with bench.take(None), bench.take(None) as proof, bench.take("four") as four:
        assert (proof.number, four.number, four.mark) == (5, 1, None)


def test_the_next_owner_finds_the_users_ignored_files_and_the_build_caches(project, bench):
    project.commit({".gitignore": "local/\n*.log\ntarget/\nkept*\n"})
    project.write(
        {"kept": "1", "kept-not": "1", "local/a/b": "user", "local/c": "user", "logs/a.log": "", "target/x": "user"}
    )
    project.git("add", "-f", "kept", "kept-not")
    bench.snapshots.take(["kept", "kept-not"])
    with bench.take("one") as slot:
        root = slot.place.root
        bench.fill(slot, {"kept-not": None})
        fresh, ready = listing(slot), slot.ready_at
        assert {"kept", "logs/a.log"} < set(fresh) and "kept-not" not in fresh
        project.write(
            {"local/a/b": "agent", "new.log": "", "target/x": "built", "gone/__pycache__/a.pyc": ""}, under=root
        )
        project.write({"tests/__pycache__/test_calc.pyc": "", "tests/test_calc.py": ""}, under=root)
        bench.fill(slot, {"kept-not": None})
        assert ((root / "local/a/b").read_text(), (root / "new.log").exists(), slot.ready_at) == ("agent", True, ready)
    slots.disown(bench.home, project.root, ["one"])

    async def work():
        with bench.take("two") as slot:
            bench.fill(slot, {"kept-not": None})
            assert listing(slot) == fresh and slot.ready_at > ready
            assert [(root / name).read_text() for name in ("local/a/b", "target/x")] == ["user", "built"]
            project.write({"local/c": "edited", "logs/target/late": ""})
            tree = bench.fill(slot)
            assert (root / "calc.py").stat().st_mtime >= (root / "logs/target/late").stat().st_mtime
            assert (root / "local/c").read_text() == "edited"
            # Without its rule, a copy is still not work; and a folder of ignored files is not itself ignored.
            project.write({".gitignore": "", "logs/README": ""}, under=root)
            async with bench.open(slot) as workspace:
                return sorted(bench.snapshots.changes(tree, await workspace.snapshot()))

    assert asyncio.run(work()) == [".gitignore", "logs/README"]


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf .git tests local; ln -s $OUT .git; ln -s $OUT tests; ln -s $OUT local; ln -sf $OUT/file calc.py",
        "rm -r .git/{info,refs}; ln -s $OUT .git/info; ln -sf $OUT/file .git/HEAD; git config -f .git/config"
        " core.fsmonitor 'touch $OUT/ran'; git init -q tests; git init -q a/b; touch a/b/c; mkfifo a/.gitignore pipe",
        "rm calc.py; mkdir -p calc.py/a hid; touch calc.py/a/b hid/x; echo '*' > hid/.gitignore;"
        " echo x > tests/.gitignore; touch tests/x; chmod 0 calc.py/a tests/test_calc.py tests local .git .",
        "echo torn > ../*.slot/index; touch ../project.slot/index.lock; cd ..; rm -rf project; ln -s $OUT project",
    ],
    ids=["links", "git", "modes", "gone"],
)
def test_a_wrecked_slot_is_mended_and_nothing_outside_it_is_written(project, bench, wreck):
    project.write({"local/tool": "tool", "../out/file": "outside"})
    with bench.take("one") as slot:
        bench.fill(slot)
        fresh = listing(slot)
        project.sh(f"OUT={project.folder}/out; {wreck}", cwd=slot.place.root)
    slots.disown(bench.home, project.root, ["one"])
    with bench.take("two") as slot:
        bench.fill(slot)
        assert listing(slot) == fresh and (slot.place.root / "tests/test_calc.py").stat().st_mode & 0o600 == 0o600
        assert project.sh("git status -s; cat local/tool", cwd=slot.place.root) == "tool"
    assert os.listdir(project.folder / "out") == ["file"] and project.read("../out/file") == "outside"


def test_a_fill_that_was_killed_is_known_as_such_and_done_again(project, bench):
    with bench.take() as slot:
        tree = bench.fill(slot, mark="first")
    project.write({"local/tool": "tool"})
    # It copies a part, and then waits for the end of the process that started it.
    project.write({"cp": f'#!/bin/sh\nmkdir "$4"; touch "$4/half" {project.home}/copying; cat'}, under=project.home)
    (project.home / "cp").chmod(0o755)
    script = (
        "import os; from longstride.workspace.slots import *\n"
        f"from longstride.workspace import copies; copies._COPY[0] = '{project.home}/cp'\n"
        f"take(Home.find(os.environ), Place.find(), 'one', os.environ).fill('{tree}', None, 'second')"
    )
    how = {"cwd": project.root, "env": project.env, "stdin": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **how) as runner:
        eventually((project.home / "copying").exists)
        runner.kill()
        runner.wait()
        with bench.take() as slot:
            assert slot.mark is None
            slot.fill(tree, None, "second")
            assert (slot.mark, os.listdir(slot.place.root / "local")) == ("second", ["tool"])
            assert "No commits yet" in project.git("status", cwd=slot.place.root)


def test_setup_runs_when_what_it_needs_has_changed(project, bench):
    project.commit({"web/package-lock.json": "1\n"})
    command = f"mkdir -p local; cp web/package-lock.json local/has; cat local/has >> {project.home}/runs"

    async def todo(name, edits={}, *, command=command, then="true"):  # noqa: B006
        with bench.take(name) as slot:
            bench.fill(slot, edits)
            async with bench.open(slot) as workspace:
                try:
                    await set_up(slot, workspace, command)
                    return await sh(workspace, f"cat local/has; {then}")
                finally:
                    slots.disown(bench.home, project.root, [name])

    async def work():
        assert await todo("first") == await todo("same", {"calc.py": "new"}, then="echo x > local/has") == "1\n"
        assert await todo("after a change to what it made") == "1\n"
        assert await todo("new lock", {"web/package-lock.json": "2\n"}) == "2\n"
        with pytest.raises(SetupFailed, match=r"(?s)`echo no \$\(\(1\+1\)\); false` failed.*no 2\nMend it"):
            await todo("failing", {"web/package-lock.json": "2\n"}, command="echo no $((1+1)); false")
        await todo("after a failure", {"web/package-lock.json": "2\n"})

    asyncio.run(work())
    assert (project.home / "runs").read_text().split() == ["1", "1", "2", "2"]


@pytest.mark.real
def test_with_no_setup_command_a_new_dependency_is_installed_the_usual_way(project, bench, backend):
    def manifest(name, *wanted):
        sources = "".join(f"{it} = {{ path = '{it}', editable = true }}\n" for it in wanted)
        return (
            f"[project]\nname = '{name}'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = {list(wanted)}\n"
            f"[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n[tool.uv.sources]\n{sources}"
        )

    project.env |= {"UV_OFFLINE": "1", "UV_PYTHON": os.path.realpath(sys.executable)}
    project.write({"pyproject.toml": manifest("app", "extra"), "extra/pyproject.toml": manifest("extra")})
    project.write({"src/app/__init__.py": "print('old')", "extra/src/extra/__init__.py": "print('extra')"})
    project.sh("uv lock")
    later = {name: project.read(name) for name in ("pyproject.toml", "uv.lock")}
    project.write({"pyproject.toml": manifest("app")})
    project.sh("uv sync")

    async def work():
        with bench.take() as slot:
            async with bench.open(slot, backend) as workspace:
                bench.fill(slot, {"src/app/__init__.py": "print('new')"})
                await set_up(slot, workspace, None)
                assert not (workspace.outputs / "setup").exists()
                assert await sh(workspace, ".venv/bin/python -c 'import app'") == "new\n"
                bench.fill(slot, later)
                await set_up(slot, workspace, None)
                assert await sh(workspace, ".venv/bin/python -c 'import app, extra'") == "old\nextra\n"

    asyncio.run(work())
    assert not list(project.root.glob(".venv/lib/*/site-packages/extra*"))


def test_the_usual_install_is_one_whose_tool_is_there(project, monkeypatch):
    project.write({"package-lock.json": "", "Gemfile.lock": "", "requirements.txt": "", "bin/npm": ""})
    monkeypatch.setenv("PATH", str(project.root / "bin"))
    assert usual(project.root) is None
    (project.root / "bin/npm").chmod(0o755)
    project.write({".venv/pyvenv.cfg": "", ".venv/bin/pip": ""})
    assert usual(project.root) == "npm ci && .venv/bin/python -m pip install -r requirements.txt"


def test_checks_that_name_one_resource_take_turns(project, bench):
    database = project.home / "database"

    async def work():
        with bench.take(None) as one, bench.take(None) as two:
            tree = bench.fill(one)
            bench.fill(two)
            async with bench.open(one) as first, bench.open(two) as second:
                holds = Check(f"touch {database}; while [ -e {database} ]; do sleep 0.01; done", resource="db")
                holder = asyncio.create_task(bench.check(first, holds, tree=tree))
                await asyncio.to_thread(eventually, database.exists)
                wants = Check(f"test ! -e {database}", resource="db")
                given_up, waiter = (asyncio.create_task(bench.check(second, wants, tree=tree)) for _ in range(2))
                assert await bench.check(second, Check(f"test -e {database}", resource="other")) == (0, "")
                given_up.cancel()
                assert not waiter.done()
                database.unlink()
                assert await holder == await waiter == (0, "") and given_up.cancelled()

    asyncio.run(work())


def test_only_the_whole_path_is_relocated_and_a_command_keeps_its_meaning(project):
    move = Move(Path("/app"), Path("/my state's/1/app"))
    words = """/app "/app/a" '/app/b' -I/app/c x=/app:/app/d "it's" /app /apple /srv/app ./app /app.old"""
    printed = project.sh(move.command(f"printf '%s\\n' {words}")).replace(str(move.target), "@").splitlines()
    assert printed == ["@", "@/a", "@/b", "-I@/c", "x=@:@/d", "it's", "@", "/apple", "/srv/app", "./app", "/app.old"]


def test_a_session_in_a_slot_is_proved_there_and_can_be_read_when_the_slot_is_gone(project, bench, backend):
    project.write(
        {"local/check.sh": f"grep -q 'a + b' {project.root}/calc.py", ".env": "API_KEY=sk-0123456789abcdefghij\n"}
    )
    with bench.take() as slot:
        bench.fill(slot)
    project.model.script(
        call("read", path=f"{project.root}/calc.py") + edit(f"{project.root}/calc.py", "a - b", "a + b"),
        shell("cat .env"),
    )
    project.write({"todo.py": TODO}, under=project.home)
    assert project.sh(f"{PYTHON} ~/todo.py") == "verified\n" and "a - b" in project.read("calc.py")
    assert "API_KEY" in project.told() and "0123456789" not in project.told()
    shutil.rmtree(slot.place.root.parent)
    assert "+    return a + b" in project.stride("diff", "0123456789").out
    assert "calc.py" in project.stride("show", "0123456789").out
