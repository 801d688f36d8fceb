"""Pictures of fitted models. Each function returns a matplotlib ``Figure``, and shows nothing."""

from pgmm.plots.drawn import samples
from pgmm.plots.dyads import choice_of_k, classes, convergence, matrix, tree
from pgmm.plots.effects import effects, trend
from pgmm.plots.parses import parses, patches, scores
from pgmm.plots.structure import and_or_graph, growth, shape

__all__ = [
    "and_or_graph",
    "choice_of_k",
    "classes",
    "convergence",
    "effects",
    "growth",
    "matrix",
    "parses",
    "patches",
    "samples",
    "scores",
    "shape",
    "tree",
    "trend",
]
