"""Strides: how far the agent goes between looks. Measures that from the journal, and evaluates ways to change it.

Imports `workflows`, `goals` and all below them.
"""
