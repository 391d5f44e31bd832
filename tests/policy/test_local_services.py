import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from scratch import eventually, under

from longstride.settings import Backend
from longstride.testing import call, say, shell
from longstride.workspace.sandbox.inside import landlock


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def postgres():
    if not all(map(shutil.which, ("initdb", "postgres", "psql"))):
        pytest.skip("PostgreSQL's initdb, postgres and psql are not on PATH")
    # Not in /tmp, which bubblewrap replaces: a socket there would be out of reach whatever the rules were.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        how = {"cwd": folder, "env": {"PATH": os.environ["PATH"]}, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(folder, "nobody")
            os.chmod(folder, 0o755)
            how["user"] = "nobody"
        subprocess.run(["initdb", "-D", "data", "-U", "test", "-A", "trust", "--no-sync"], check=True, **how)
        port = free_port()
        with subprocess.Popen(
            ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder], **how
        ) as it:

            def query(host):
                return f"psql -XAt -h {host} -p {port} -U test postgres -c 'select 6 * 70707'"

            try:
                eventually(lambda: subprocess.run(query(folder), shell=True, capture_output=True).returncode == 0)
                by_socket = SimpleNamespace(grant=f"{folder}/.s.PGSQL.{port}", query=query(folder))
                yield {"port": SimpleNamespace(grant=str(port), query=query("localhost")), "socket": by_socket}
            finally:
                it.terminate()


@pytest.fixture(params=["port", "socket"])
def database(request, postgres, backend):
    since = landlock.PORTS_SINCE if request.param == "port" else landlock.UNIX_SOCKETS_SINCE
    closed = backend is Backend.BUBBLEWRAP or landlock.version() >= since
    return SimpleNamespace(**vars(postgres[request.param]), closed=closed)


@pytest.mark.real
@pytest.mark.xdist_group("postgres")
@pytest.mark.parametrize(
    ("backend", "database"), [(Backend.BUBBLEWRAP, "socket"), (Backend.LANDLOCK, "port")], indirect=True
)  # the next test has all four pairs
def test_a_granted_database_serves_commands_and_checks(project, database):
    done = project.prove(shell(database.query), check=database.query, flags=["--allow-local", database.grant])
    assert "424242" in project.told(1)
    assert done.outcome == "verified"


@pytest.mark.real
@pytest.mark.xdist_group("postgres")
def test_a_checks_own_database_is_not_the_agents(project, backend, database):
    project.configure(
        f'sandbox = "{backend}"\nchecks = [{{command = "{database.query}", allow_local = ["{database.grant}"]}}]'
    )
    assert project.prove(shell(database.query), check=None).outcome == "verified"
    assert ("424242" not in project.told(1)) == ("[sandbox]" in project.told(1)) == database.closed


def test_a_socket_in_another_users_closed_folder_does_not_stop_the_sandbox(project, backend):
    (folder := project.home / "closed").mkdir(mode=0o700)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "s"))
        listener.listen()
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        assert project.run(shell("true")).outcome == "unverified"


def test_a_service_that_is_not_there_starts_nothing(project):
    done = project.run(flags=["--allow-local", project.folder / "missing.sock"])
    assert done.code == 2 and "missing.sock" in done.err


def test_an_added_folder_can_be_changed_and_its_neighbour_cannot(project, backend):
    project.write({"added/a.txt": "", "beside/a.txt": ""}, under=project.folder)
    done = project.prove(
        shell("echo x > ../added/a.txt; echo x > ../beside/a.txt"),
        call("write", path="../added/b.txt", content="y\n"),
        check="cat ../added/a.txt ../added/b.txt > ../added/c.txt",
        flags=["--add-dir", "../added"],
    )
    assert done.outcome == "verified"
    assert [Path(project.folder, name).read_text() for name in ("added/c.txt", "beside/a.txt")] == ["x\ny\n", ""]


@under("address", bubblewrap=["127.0.0.1", "::1"], landlock=["::1"])
def test_the_user_can_open_a_published_server_until_the_run_ends(project, backend, address):
    port, pages = free_port(), []
    # Without a network of its own the server is simply there, at the address that it chose.
    url = f"http://{'[::1]' if address == '::1' and backend is Backend.LANDLOCK else '127.0.0.1'}:{port}/calc.py"

    def browse(_):
        pages.append(httpx2.get(url, trust_env=False).text)
        return say("Done.")

    start = f"python -m http.server {port} --bind {address} > log & until grep -q port log; do sleep 0.05; done"
    project.run(shell(start), browse, flags=["--publish", port])
    assert pages == [project.read("calc.py")]
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(url, trust_env=False)


def test_a_port_that_is_taken_cannot_be_published(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.run(flags=["--sandbox", "bubblewrap", "--publish", taken.getsockname()[1]])
    assert done.code == 2 and "Free it" in done.err
