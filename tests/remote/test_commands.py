import os
import signal
import socket
import urllib.request

import pytest
from remote.sshd import ADDRESS
from scratch import eventually, processes_with

from longstride.testing import call, edit, say, shell

pytestmark = pytest.mark.real
THERE = ("--sandbox", ADDRESS)
ODD = "odd \n'\"-é\udcff"


def test_files_go_both_ways_and_undo_takes_back_what_came(project, far):
    project.commit({"gone.txt": "x", "tool": "#!/bin/sh\necho tool ran\n", "was-file": "x", "same.txt": "same"})
    large = os.urandom(2**20) * 11
    project.write({ODD: "odd", "large.bin": large, ".env": "TOKEN=hunter2hunter2x9\n", "local/mine": "x"})
    project.sh("ln -s calc.py link")
    project.configure('setup = "echo once >> setup.out"')
    seen = []
    changes = (
        "rm gone.txt was-file link; mkdir was-file local; echo in > was-file/now; chmod +x tool; ln -s /etc link; "
        "cat odd* > copy-of-odd; cp large.bin large2.bin; echo far > local/far; mkfifo pipe; printf x > $'new\\n\\xff'"
    )

    def note(request):
        seen.append((far.mirror / "same.txt").stat().st_ctime_ns)
        return edit("calc.py", "a - b", "a + b")

    done = project.run(
        shell(f"echo ~; pwd; ls -A; readlink link; cat {project.root}/same.txt; ls {project.state}"),
        call("read", path="calc.py") + shell(changes),
        note,
        shell("./tool && git status --short calc.py && sed -n 2p calc.py && git commit -qam There"),
        shell("git commit -qm Here calc.py && git log --format=%s | head -1"),
        shell("git log --format=%s | xargs echo only"),
        say("Done."),
        flags=THERE,
    )
    first = project.told(1)
    assert f"{far.home}\n{project.root}\n" in first and "calc.py\nsame" in first and "No such file" in first
    assert ".env" not in first and "local" not in first
    assert "tool ran\n M calc.py\n    return a + b" in project.told(4) and "read-only copy" in project.told(4)
    assert "Here" in project.told(5) and project.git("log", "-1", "--format=%s") == "Here\n"
    assert "only Here" in project.told(6) and "Work" not in project.told(6)
    assert project.read("copy-of-odd") == "odd" and (project.root / "large2.bin").read_bytes() == large
    assert project.read("was-file/now") == "in\n" and os.readlink(project.root / "link") == "/etc"
    assert project.read("new\n\udcff") == "x" and os.access(project.root / "tool", os.X_OK)
    assert (
        not any(map(project.has, ["gone.txt", "local/far", "pipe", "setup.out"])) and project.read("local/mine") == "x"
    )
    assert "was-file/now" in done.result["changed"] and "+in" in project.stride("diff").out

    assert project.stride("undo").code == 0
    assert project.read("was-file") == project.read("gone.txt") == "x" and not project.has("copy-of-odd")
    project.model.script(shell("cat setup.out local/far was-file; ls copy-of-odd"), say("Done."))
    project.resume("--message", "Look")
    assert "once\nfar\nxls: cannot access" in project.told() and project.told().count("once") == 1
    assert seen == [(far.mirror / "same.txt").stat().st_ctime_ns]


def test_a_job_takes_input_and_edits_overwrites_none_and_its_folder_expires(project, far):
    project.commit({"notes.txt": "old\n"})
    project.configure('remote_lease = "1s"')

    def the_user_edits(request):
        (far.mirror / "go").touch()
        eventually((far.mirror / "went").exists)
        project.write({"notes.txt": "mine\n"})
        return call("write", path="fresh.txt", content="fresh\n") + call("job", id=1, action="input", text="typed")

    job = "until [ -e go ]; do sleep 0.02; done; echo theirs > notes.txt; touch went; read line; echo $line; cat *.txt"
    project.run(shell(job, wait=0), the_user_edits, call("job", id=1, action="wait"), say("Done."), flags=THERE)
    told = project.told(2) + project.told(3)
    assert "typed\nfresh\nmine" in told and "changed both here and there" in told
    [kept] = project.state.glob("sessions/*/outputs/theirs-*")
    assert kept.read_text() == "theirs\n" and str(kept) in told
    assert project.read("notes.txt") == "mine\n" and project.has("went")
    janitor = int((far.base / "janitor").read_text())
    eventually(lambda: os.listdir(far.base) == ["janitor"] and janitor not in processes_with("python3"))


def test_the_network_policy_and_the_masks_hold_there_and_no_secret_travels(project, far, serve):
    token, theirs = "tok-4f9a1c77e2b04d58", "far-9e8d7c6b5a493827"
    owner, other, service = serve("127.0.0.2", names=["127.0.0.2"]), serve("127.0.0.3"), serve("127.0.0.1")
    project.env |= {"DEPLOY": token, "ONLY_HERE": "yes"}
    project.write({".ssh/id": "far key", ".profile": f"echo Welcome; export FAR_TOKEN={theirs}"}, under=far.disk)
    far.script(
        far.folder / "login", "echo A banner; echo $SSH_AUTH_SOCK > $HOME/agent\n" + (far.folder / "login").read_text()
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, pages = probe.getsockname()[1], []

    def browse(request):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        pages.append(direct.open(f"http://127.0.0.1:{port}/calc.py").read())
        return say("Done.")

    with (
        socket.create_server(str(far.folder / "ours"), family=socket.AF_UNIX),
        open(far.folder / "config", "a") as config,
    ):
        project.env["SSH_AUTH_SOCK"] = str(far.folder / "ours")
        print("ForwardAgent yes\nIdentityAgent none", file=config, flush=True)
        project.run(
            shell(
                f'curl -sS -H "X-Key: $DEPLOY" {owner.url} {other.url} {service.url}/db; curl --noproxy "*" {other.url}'
            ),
            shell("cat ~/.ssh/id; echo x > ~/out; echo $FAR_TOKEN $DEPLOY [$ONLY_HERE]; ls ~/.cache/longstride-remote"),
            shell(
                f"python3 -m http.server {port} >/dev/null 2>&1 & until curl -s localhost:{port}; do sleep 0.1; done"
            ),
            browse,
            flags=[*THERE, "--lend", f"DEPLOY={owner.name}", "--allow-local", service.port, "--publish", port],
        )
    assert owner.seen[0][1]["X-Key"] == token and service.paths == ["/db"] and not other.seen
    assert f"It denied {other.name}" in project.told(1)
    told = project.told(2)
    assert "[secret:FAR_TOKEN] lent-" in told and "[]" in told and "far key" not in told and ".lease" not in told
    assert not (far.disk / "out").exists() and (far.folder / "agent").read_text() == "\n"
    assert b"def add" in pages[0] and not processes_with(f"http.server {port}")


def test_a_dropped_connection_is_unknown_and_the_next_command_takes_the_folder_back(project, far):
    marker = f"sleep 9{far.port}0"
    project.configure(f'sandbox = "{ADDRESS}"\n')
    project.model.script(
        shell(f"mkdir -p local; echo once >> local/count; echo half > half.txt; {marker}; true"),
        shell("cat local/count; ls half.txt"),
        shell(f"{marker}1; true"),
        shell(f"cp local/count local/again; {marker}2"),
    )
    process = project.start("run", "Do the task", "--no-check")
    eventually(lambda: processes_with(marker) and any(far.base.glob("*/files/*/half.txt")))
    far.cut()
    eventually(lambda: processes_with(f"{marker}1"))
    assert processes_with(marker) == processes_with(f"{marker}1")
    assert "result unknown" in project.told(1) and f"{ADDRESS} was lost" in project.told(1)
    assert project.told(2).count("once") == 1 and "No such file" in project.told(2) and not project.has("half.txt")

    # Now only our end learns of it, and the other must be told by the next connection.
    far.logins[-1][1].send_signal(signal.SIGSTOP)
    [ssh] = processes_with(f"-F {far.folder}/config")
    os.kill(ssh, signal.SIGKILL)
    eventually(lambda: processes_with(f"{marker}2") and (far.mirror / "local/again").exists())
    assert not processes_with(f"{marker}1")

    process.kill()
    eventually(lambda: not processes_with(marker))
    [lease] = far.base.glob("*.lease")
    assert (far.mirror / "local/count").exists() and lease.stat().st_mtime > lease.stat().st_ctime + 86400


def test_what_cannot_be_used_is_named_with_the_next_step_before_a_token_is_spent(project, far):
    def refusal(address):
        done = project.stride("run", "Do the task", "--sandbox", address)
        assert done.code and not project.model.requests
        return done.err

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"{ADDRESS}:{closed.getsockname()[1]}"
        assert f"Cannot use {address}: " in (said := refusal(address)) and "refused. Check the address" in said
    assert "cannot be" in refusal(f"ssh://-oProxyCommand=touch${{IFS}}{project.root}/ran")
    assert "names no machine" in refusal("ssh://me@-v") and not project.has("ran") and not far.logins
    assert "hunter2" not in (said := refusal("ssh://me:hunter2@big")) and "password" in said
    assert "No back end for vm:// is installed" in refusal("vm://big")
    (far.folder / "known_hosts").write_text("")
    assert "check its host key" in refusal(ADDRESS) and not (far.folder / "known_hosts").read_text()
