"""The dashboard and its JSON API: views of the journal, and the user's own commands over HTTP.

The event loop only moves bytes. Each request reads the journal in a thread, and hosted work has a thread of its own.
"""
