from remote.sshd import far  # noqa: F401
