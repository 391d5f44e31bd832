"""Whether work is done: checks, test reports, protected files, and the proof that joins them.

Imports `policy` and all below it.
"""
