"""The files by which people tell agents how to work: rules, skills and prompt files.

Imports `policy` and all below it.
"""
