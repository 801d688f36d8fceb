"""How it is computed: the handlers that sum out discrete sites, the methods, and pursuit."""

from pgmm.inference.answers import DiscretePosterior
from pgmm.inference.conjugacy.conditionals import Evidence
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.handlers.chain.all_steps import all_steps
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.inference.methods.gibbs import Gibbs
from pgmm.inference.methods.nuts import NUTS
from pgmm.inference.methods.point import EM, MAP, GradientEM
from pgmm.inference.methods.variational import Variational
from pgmm.inference.problem import Problem, Result

__all__ = [
    "EM",
    "MAP",
    "NUTS",
    "ChainDP",
    "Collapse",
    "DiscretePosterior",
    "Evidence",
    "Gibbs",
    "GradientEM",
    "Problem",
    "Pursuit",
    "Result",
    "UnsupportedProgramError",
    "Variational",
    "all_steps",
]
