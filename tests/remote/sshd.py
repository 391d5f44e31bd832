"""Another machine: a real sshd on loopback, with its own keys and config. A login sees none of the client's files."""

import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from scratch import needs

from longstride.workspace.files import remove

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
ADDRESS = "ssh://big"


class Far:
    """We know its home folder as `disk`. There it is `home`, which does not exist here, and our project is hidden."""

    def __init__(self, project, folder):
        self.folder, self.disk, self.home = folder, folder / "disk", project.folder / "far home"
        self.logins = []
        (self.disk / "bin").mkdir(parents=True)
        (folder / "bin").mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        path = f"{self.home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        apart = ["--dev-bind", "/", "/", "--tmpfs", project.folder, "--bind", self.disk, self.home, "--chdir", "/"]
        variables = [f"HOME={self.home}", f"PATH={path}", "SHELL=/bin/sh", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"]
        self.enter = list(map(str, [shutil.which("bwrap"), *apart, "env", *variables]))
        self._log_in_through(self.enter)
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nForceCommand {folder}/login\n"
            "StrictModes no\n"
            f"UsePAM no\nPermitUserRC no\nKexAlgorithms curve25519-sha256\nSetEnv HOME={folder}\nAcceptEnv *\n"
        )
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"HostName 127.0.0.1\nPort {self.port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
        )
        # ssh finds its config by the password file, not by HOME, and must never read the real one.
        self.script(folder / "bin/ssh", f'exec {shutil.which("ssh")} -F {folder}/config "$@"')
        project.env["PATH"] = f"{folder}/bin:{project.env['PATH']}"
        self._accepting = threading.Thread(target=self._accept)
        self._accepting.start()

    @staticmethod
    def script(path, text):
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def _log_in_through(self, words):
        self.script(self.folder / "login", f'exec {shlex.join(words)} sh -c "$SSH_ORIGINAL_COMMAND"')

    def _accept(self):
        """As inetd would, so the port is never free for another test to take, and a connection is ours to cut."""
        with suppress(OSError), open(self.folder / "log", "ab") as log:
            while connection := self._listener.accept()[0]:
                command = [SSHD, "-i", "-e", "-f", self.folder / "sshd_config"]
                self.logins.append(
                    (connection, subprocess.Popen(command, stdin=connection, stdout=connection, stderr=log))
                )

    def without_bubblewrap(self):
        needs("landlock")
        at = self.enter.index("env")
        self._log_in_through([*self.enter[:at], "--ro-bind", "/bin/false", self.enter[0], *self.enter[at:]])

    @property
    def base(self):
        return self.disk / ".cache/longstride-remote"

    @property
    def mirror(self):
        [root] = self.base.glob("*/files/*")
        return root

    def cut(self):
        for connection, _ in self.logins:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        self.cut()
        for connection, process in self.logins:
            process.send_signal(signal.SIGCONT)
            process.wait()
            connection.close()
        with suppress(OSError, ValueError):
            janitor = int((self.base / "janitor").read_text())
            if str(self.home).encode() in Path(f"/proc/{janitor}/environ").read_bytes():
                os.kill(janitor, signal.SIGKILL)
        remove(self.folder)


@pytest.fixture
def far(project, tmp_path_factory):
    if not SSHD:
        pytest.skip("sshd is not installed")
    needs("bubblewrap")
    made = Far(project, tmp_path_factory.mktemp("far").resolve())
    yield made
    made.close()
