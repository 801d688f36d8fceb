"""How it is computed: the DP handler, EM and structure pursuit."""

from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.dp.recording import UnsupportedProgramError
from pgmm.inference.pursuit.settings import Pursuit

__all__ = ["ChainDP", "Pursuit", "UnsupportedProgramError"]
