"""The `ssh://` back end: the user's own `ssh`, with their config and their known hosts."""

import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from longstride.errors import UsageError

_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.+-]*)|\[(?P<ip>[0-9a-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?/?",
    re.ASCII,
)
# These win over the user's config. None is about host keys: in batch mode, one that would be asked about is refused.
_OPTIONS = """
    BatchMode=yes ConnectTimeout=10 ForwardAgent=no ForwardX11=no GSSAPIDelegateCredentials=no ClearAllForwardings=yes
    Tunnel=no ControlMaster=no RemoteCommand=none PermitLocalCommand=no
""".split()  # noqa: SIM905


@contextmanager
def connect(address: str, command: list[str]) -> Iterator[list[str]]:
    if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts["port"] or 22) < 65536:
        raise UsageError(f"{address!r} names no machine. Write ssh://[USER@]HOST[:PORT].")
    if not shutil.which("ssh"):
        raise UsageError(f"{address} needs `ssh`, which is not on PATH. Install OpenSSH's client.")
    flags = [word for option in _OPTIONS for word in ("-o", option)]
    flags += [word for flag, part in (("-l", "user"), ("-p", "port")) if parts[part] for word in (flag, parts[part])]
    # The `ssh` of a jump host gets none of the options, so it is also kept from opening a window to ask in.
    yield [
        "env",
        "SSH_ASKPASS_REQUIRE=never",
        "ssh",
        "-T",
        *flags,
        "--",
        parts["host"] or parts["ip"],
        shlex.join(command),
    ]
