"""Longstride: a terminal coding agent that you can leave alone."""
