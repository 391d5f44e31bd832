"""Rules as a profile for macOS's sandbox-exec.

Among the rules for one operation the last that matches decides. But a rule for `file-read-data` wins over any for
`file-read*`, wherever it stands, so those that overrule each other must name the same operations.
"""

from pathlib import Path

from longstride.workspace.sandbox.rules import Access, Rules

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = r"""(version 1)
(deny default)
(allow file-read* process-exec process-fork pseudo-tty ipc-posix-sem ipc-posix-shm user-preference-read)

; Another process's environment, with the model's key in it, is to be had through process-info and through sysctl.
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.") (sysctl-name-prefix "vm.") (sysctl-name-prefix "sysctl.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name-prefix "kern.tcsm_")
  (sysctl-name-prefix "kern.proc.pid.") (sysctl-name-prefix "kern.proc.pgrp.") (sysctl-name-prefix "net.routetable.")
  (sysctl-name "kern.argmax") (sysctl-name "kern.boottime") (sysctl-name "kern.hostname") (sysctl-name "kern.ngroups")
  (sysctl-name "kern.hv_vmm_present") (sysctl-name "kern.ipc.somaxconn") (sysctl-name "kern.secure_kernel")
  (sysctl-name "kern.sysv.semmns") (sysctl-name "kern.usrstack64") (sysctl-name "kern.version"))
; Java and V8 ask about the processor with these.
(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))

(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.logger") (global-name "com.apple.logd") (global-name "com.apple.FSEvents")
  (global-name "com.apple.system.notification_center") (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.trustd.agent"))

(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))
; A terminal that was made in the sandbox has this extension, and the user's own has not. A job's input was made
; outside and is open already, so it needs only the ioctl.
(deny file-read-data (regex #"^/dev/ttys[0-9]+$"))
(allow file-read-data file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
; F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file that is open only for reading. The default does not cover them.
(deny system-fcntl (fcntl-command 80 110))

(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"""
_FOR = {
    Access.HIDDEN: "(deny file-read-data file-read-xattr file-write* (literal {0}) (subpath {0}))",
    Access.READ: "(allow file-read-data file-read-xattr (subpath {0}))\n(deny file-write* (literal {0}) (subpath {0}))",
    Access.WRITE: "(allow file-read-data file-read-xattr file-write* (subpath {0}))\n"
    "(allow network-bind network-inbound (local unix-socket (subpath {0})))\n"
    "(allow network-outbound (remote unix-socket (subpath {0})))",
}
_SOCKET = "(allow network-outbound (remote unix-socket (literal {0})))"
_PINNED = "(deny file-write-unlink (require-all (literal {0}) (vnode-type DIRECTORY)))"


def arguments(rules: Rules, scratch: Path) -> list[str]:
    """Paths go in as parameters, so that no name can be read as a rule."""
    paths = sorted({**rules.paths, scratch: Access.WRITE}.items(), key=lambda item: len(item[0].parts))
    lines = [(_FOR[access], path) for path, access in paths]
    lines += [(_SOCKET, path) for path in rules.sockets] + [(_PINNED, path) for path in _pinned(rules)]
    profile = "\n".join([_BASE, *(line.format(f'(param "P{n}")') for n, (line, _) in enumerate(lines))])
    return [PROGRAM, "-p", profile, *(f"-DP{n}={path}" for n, (_, path) in enumerate(lines)), "--"]


def _pinned(rules: Rules) -> list[Path]:
    """Rules go by path, so to rename a folder would take all that is below it out of theirs."""
    folders = {folder for path in rules.paths for folder in (path, *path.parents)}
    return sorted(folder for folder in folders if rules.access(folder) is Access.WRITE)
