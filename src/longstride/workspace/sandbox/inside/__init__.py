"""The small program that starts commands within a sandbox. It imports the standard library alone, and little of it.

It starts anew for every check. `json`, `socket`, `signal` and `contextlib` would double that time, through `re`, `enum`
and `collections`, so it uses the C modules below them.
"""
