"""Rules as a profile for macOS's sandbox-exec, in which the last rule that matches decides."""

from pathlib import Path

from longstride.workspace.sandbox.rules import Access, Rules

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = r"""(version 1)
(deny default)
(allow file-read* process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm user-preference-read)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.logger") (global-name "com.apple.system.notification_center")
  (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.trustd.agent") (global-name "com.apple.FSEvents"))
(allow file-write* file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (regex #"^/dev/ttys[0-9]+$") (subpath "/dev/fd"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_FOR = {
    Access.HIDDEN: "(deny file-read-data file-write* (subpath {0}))",
    Access.READ: "(allow file-read* (subpath {0}))\n(deny file-write* (subpath {0}))",
    Access.WRITE: "(allow file-read* file-write* (subpath {0}))\n"
    "(allow network-bind (local unix-socket (subpath {0})))\n"
    "(allow network-outbound (remote unix-socket (subpath {0})))",
}


def arguments(rules: Rules, scratch: Path) -> list[str]:
    """Paths go in as parameters, so that no name can be read as a rule."""
    paths = sorted({**rules.paths, scratch: Access.WRITE}.items(), key=lambda item: len(item[0].parts))
    lines = [_FOR[access] for _, access in paths]
    lines += ["(allow network-outbound (remote unix-socket (literal {0})))"] * len(rules.sockets)
    names = [path for path, _ in paths] + list(rules.sockets)
    profile = "\n".join([_BASE, *(line.format(f'(param "P{n}")') for n, line in enumerate(lines))])
    return [PROGRAM, "-p", profile, *(f"-DP{n}={name}" for n, name in enumerate(names)), "--"]
