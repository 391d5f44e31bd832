"""The optimizer: a conductor that gives each round to one agent, and keeps what measures better.

`search.py` is the run, and `lab.py` all that it executes. The rest is pure.
"""
