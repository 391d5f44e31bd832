"""Notes that outlast a conversation, as Markdown files. The model proposes; only a person accepts.

Imports `conventions` and all below it.
"""

from longstride.memory.notes import Memory, Note, Refused, Scope, State

__all__ = ["Memory", "Note", "Refused", "Scope", "State"]
