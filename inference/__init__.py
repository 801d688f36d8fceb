"""How it is computed: the handlers that sum out discrete sites, the methods, and pursuit."""

from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.dyadic.handler import Collapse
from pgmm.inference.hiding import UnsupportedProgramError
from pgmm.inference.methods.nuts import NUTS
from pgmm.inference.methods.point import EM, MAP, GradientEM
from pgmm.inference.methods.variational import Variational
from pgmm.inference.problem import Problem, Result
from pgmm.inference.pursuit.settings import Pursuit

__all__ = [
    "EM",
    "MAP",
    "NUTS",
    "ChainDP",
    "Collapse",
    "GradientEM",
    "Problem",
    "Pursuit",
    "Result",
    "UnsupportedProgramError",
    "Variational",
]
