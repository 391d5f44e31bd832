from policy.servers import serve  # noqa: F401
