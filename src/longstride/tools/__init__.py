"""The tools, as the model sees them: the registry, and one file a tool.

Imports `proof` and all below it. A higher package registers its own tools, so the registry imports none of them.
"""

# The order here is the order in which the model sees them.
from longstride.tools import read, search, edit, write, shell, job, check, ask, checklist, use  # noqa: F401, I001
from longstride.tools import memory, web_search, code, browser  # noqa: F401
from longstride.tools.servers import call  # noqa: F401
