"""Which changes could make a check pass without the work being done, and what those files held before.

Pure, given readers of two trees. Imports `proof.runners`, to learn what a check runs, and all below it.
"""

from longstride.proof.protection.alterations import Alteration, Protection
from longstride.proof.protection.files import Files

__all__ = ["Alteration", "Files", "Protection"]
