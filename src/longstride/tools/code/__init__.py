"""Language servers and the debugger. Only the tools and the table of languages are imported at start-up."""

from longstride.tools.code import tools  # noqa: F401
