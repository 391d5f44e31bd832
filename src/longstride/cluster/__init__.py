"""Goals and workflows on many machines, through Temporal.

Imports `strides` and all below it. Nothing imports it unless `--temporal` is passed.
"""
