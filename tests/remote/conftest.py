from policy.servers import serve  # noqa: F401
from remote.sshd import far  # noqa: F401
