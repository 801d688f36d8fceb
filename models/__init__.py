"""What is believed: Pyro programs, their distributions and their priors."""

from pgmm.models.grammar.appearance import GaussianAppearance
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.factors import NodeFactor, PairFactor, TripletFactor
from pgmm.models.grammar.programs import draw_scene, score_scenes
from pgmm.models.grammar.scenes import Parts
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry

__all__ = [
    "ConditionalGeometry",
    "GaussianAppearance",
    "NodeFactor",
    "PairFactor",
    "Parts",
    "TripletFactor",
    "TripletVectorGeometry",
    "draw_scene",
    "score_scenes",
]
