"""What is believed: Pyro programs, their distributions and their priors."""

from pgmm.models.dyadic.aspect import Aspects, SymmetricAspects, to_asymmetric, to_symmetric
from pgmm.models.dyadic.distributions import Lookup, RowMultinomial
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.factors import DyadFactor, XFactor, YFactor
from pgmm.models.dyadic.hierarchy import Hierarchy
from pgmm.models.dyadic.latent_dirichlet import LatentDirichlet, Topics
from pgmm.models.dyadic.one_sided import OneSided
from pgmm.models.dyadic.two_sided import TwoSided
from pgmm.models.grammar.appearance import Appearance, GaussianAppearance, StudentTAppearance
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.factors import NodeFactor, PairFactor, TripletFactor
from pgmm.models.grammar.programs import draw_scene, score_scenes
from pgmm.models.grammar.scenes import Parts
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry

__all__ = [
    "Appearance",
    "Aspects",
    "ConditionalGeometry",
    "DyadFactor",
    "Dyads",
    "GaussianAppearance",
    "Hierarchy",
    "LatentDirichlet",
    "Lookup",
    "NodeFactor",
    "OneSided",
    "PairFactor",
    "Parts",
    "RowMultinomial",
    "StudentTAppearance",
    "SymmetricAspects",
    "Topics",
    "TripletFactor",
    "TripletVectorGeometry",
    "TwoSided",
    "XFactor",
    "YFactor",
    "draw_scene",
    "score_scenes",
    "to_asymmetric",
    "to_symmetric",
]
