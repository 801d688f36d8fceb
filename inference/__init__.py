"""How it is computed: the handlers that sum out discrete sites, EM, and structure pursuit."""

from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.dyadic.handler import Collapse
from pgmm.inference.hiding import UnsupportedProgramError
from pgmm.inference.pursuit.settings import Pursuit

__all__ = ["ChainDP", "Collapse", "Pursuit", "UnsupportedProgramError"]
