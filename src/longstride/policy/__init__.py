"""Who may do what: modes, reading shell commands, gates, grants, trust, secrets and network access.

Imports `workspace` and all below it.
"""
