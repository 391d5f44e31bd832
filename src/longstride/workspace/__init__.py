"""The place where work happens: files, the sandbox, jobs, snapshots and isolated checkouts.

Imports `models`, for the names of the keys that commands must not see, and all below it.
"""
