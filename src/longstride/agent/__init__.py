"""The effect loop: a session as a fold of its events, and what drives it to an outcome.

Imports `tools` and all below it. It knows nothing of terminals: surfaces watch it through an `Observer`.
"""
