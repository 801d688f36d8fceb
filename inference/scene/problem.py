"""A grammar on its scenes together with the scene program's weights, as one problem."""

from dataclasses import dataclass

import torch
from pyro import poutine
from torch import Tensor
from torch.distributions.transforms import AffineTransform

from pgmm._runtime.locks import exclusive_methods
from pgmm.inference.gradients.coordinates import Coordinates, coordinates_of
from pgmm.inference.grammar.em import GrammarProblem, Parses
from pgmm.inference.problem import EStep
from pgmm.inference.scene.posterior import SceneModel
from pgmm.models.families.base import Family, Parameters, sample_all
from pgmm.models.scene.program import GROUP, observe, observe_scenes

UNIT = 0.1  # about a weight's posterior spread


@dataclass(frozen=True, eq=False)
class SceneWeights(Family):
    """All the scene program's sites. Their data is what the model knows, whatever the photos."""

    scene: SceneModel

    exact = False

    def sample(self) -> Parameters:
        return sample_all(self.scene.families)

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        return self.scene.weights

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        with poutine.block():
            trace = poutine.trace(observe).get_trace(parameters, self.scene.known)
        return trace.log_prob_sum() + 0 * parameters[f"{GROUP}.box"].sum()


@coordinates_of.register
def _of_weights(family: SceneWeights, at: Parameters, statistics: Tensor | None) -> Coordinates:
    return {site: AffineTransform(at[site], UNIT, event_dim=1) for site in family.scene.weights}


@exclusive_methods
class SceneProblem(GrammarProblem):
    """Given the evidence the two share no site, so a step on either runs only its own program."""

    def __init__(self, grammar: GrammarProblem, scene: SceneModel) -> None:
        super().__init__(grammar.grammar, grammar.scenes, grammar.start | scene.weights, grammar.dp)
        self.scene, self.families = scene, [*grammar.families, SceneWeights(GROUP, scene)]

    def model(self) -> None:
        super().model()
        observe_scenes(self.scene.families, self.scene.known)

    def e_step(self, parameters: Parameters) -> EStep[Parses]:
        objective, statistics, posterior = super().e_step(parameters)
        objective += float(self.scene.log_joint(parameters))
        return EStep(objective, statistics | {GROUP: torch.zeros(()).double()}, posterior)

    def small_groups(self) -> list[str]:
        return [*super().small_groups(), GROUP]
