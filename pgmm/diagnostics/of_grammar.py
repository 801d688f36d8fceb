"""A grammar on its photos: named axes, and checks on the parts seen and the triplets' shapes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyro
import torch
from torch import Tensor

from pgmm.diagnostics.adapter import POINTWISE, Adapter, Values, data_digest, gaussian_baseline
from pgmm.inference.grammar.em import GrammarProblem, grammar_posterior
from pgmm.inference.grammar.own_story import OwnStory
from pgmm.inference.scene.problem import SceneProblem
from pgmm.io.codec import flatten
from pgmm.models.families.base import Parameters
from pgmm.models.families.gaussians import Gaussians, symmetric_inverse
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.programs import IMAGES, draw_clique, draw_clutter_count, draw_parse
from pgmm.models.grammar.scenes import Parts, Scenes
from pgmm.models.protocol import START, STOP
from pgmm.models.scene.program import GROUP, TABLES

WIDEST_MATRIX = 8  # a larger precision matrix is stored only as standard deviations
SCENES_OF_A_FILTER = 16  # replicates are many, and only their means and spreads are looked at
ENTRIES = {
    "opening": ("log_distance", "log_size"),
    "triplet": ("x", "y", "log_size"),
    "bearing": ("cos", "sin"),
    "orientation": ("cos", "sin"),
}


class GrammarAdapter(Adapter):
    """The unit is the photo. The data's parses are one draw at the fitted parameters."""

    def __init__(self, problem: GrammarProblem, names: Sequence[str]) -> None:
        super().__init__(problem)
        self.problem: GrammarProblem = problem
        grammar, scenes, self.unit = problem.grammar, problem.scenes, "photo"
        self.grammar, components = grammar, grammar.components
        self.comparable = {
            "data": data_digest([scenes.count, scenes.position]),
            "background": data_digest(flatten("", components.background).values()),
        }
        conditional = isinstance(components.geometry, ConditionalGeometry)
        if components.factors or not conditional:
            self.caveats = ["its factors are" if conditional else "its geometry is"]
        elif components.program:
            self.caveats = ["unless each factor is a ratio of densities, its program is"]
        self._name_axes(names, conditional)
        triplets = (
            (term, family)
            for term, family in zip(grammar.shape.terms, grammar.shape.families, strict=True)
            if isinstance(family, Gaussians) and (grammar.chains.cliques[term.cliques] >= 0).all()
        )
        self.triplets = next(triplets, None)
        for name in (POINTWISE, "features", "parts_observed", "triplet_misfit"):
            self.dims[name] = ("photo",)
        if self.triplets:
            self.dims["triplet_shape"] = "photo", f"{self.triplets[0].name}_entry"

    def _name_axes(self, names: Sequence[str], conditional: bool) -> None:
        chains, shape = self.grammar.chains, self.grammar.shape
        aspect_of, node_of = chains.aspect_of.tolist(), chains.node_of.tolist()
        self.coords = {
            "photo": names,
            "aspect": [*map(str, range(len(chains.sizes))), "none"],
            "node": [f"{aspect}:{node}" for aspect, node in zip(aspect_of, node_of, strict=True)],
            "outcome": ("observed", "missing"),
        }
        self.dims = {"aspect_probability": ("aspect",), "observed_probability": ("node", "outcome")}
        if isinstance(self.problem, SceneProblem):
            for name, sources in TABLES.items():
                self.dims[f"{GROUP}.{name}"], self.coords[f"{name}_term"] = (
                    (f"{name}_term",),
                    [*sources],
                )
            self.dims[f"{GROUP}.category_odds"] = ("cluster",)
        rows = {"appearance": "node"}
        for term in shape.terms:
            rows[term.name], labels = f"{term.name}_clique", {}
            for row, clique in zip(term.rows.tolist(), chains.cliques[term.cliques], strict=True):
                nodes = "-".join(str(node_of[node]) for node in clique if node >= 0)
                labels[row] = f"{aspect_of[clique[-1]]}:{nodes}"
            self.coords[rows[term.name]] = [labels[row] for row in sorted(labels)]
            if conditional and (entries := ENTRIES.get(term.name, ())[: len(term.columns)]):
                self.coords |= {f"{term.name}_entry": entries, f"{term.name}_entry_2": entries}
        for name, row in rows.items():
            vector = row, f"{name}_entry"
            self.dims |= dict.fromkeys((name, f"{name}.mean", f"{name}.spread"), vector)
            self.dims[f"{name}.precision"] = *vector, f"{name}_entry_2"

    def variables(self, draws: Parameters) -> Values:
        stored = {}
        for site, values in draws.items():
            name, _, kind = site.partition(".")
            if kind != "precision" or values.shape[-1] <= WIDEST_MATRIX:
                stored[site] = values
            if kind == "precision":
                variances = [symmetric_inverse(v).diagonal(0, -2, -1) for v in values.flatten(0, 1)]
                stored[f"{name}.spread"] = torch.stack(variances).sqrt().view(values.shape[:-1])
        return stored

    def observed(self) -> Values:
        problem, scenes = self.problem, self.problem.scenes
        posterior = grammar_posterior(self.grammar, problem.start, scenes, problem.dp)
        drawn = posterior.sample()
        states = torch.stack([drawn[f"match_{step}"] for step in range(posterior.chain.steps)], 1)
        nodes, features = posterior.chain.split(states)
        mirrored = drawn["mirror"][:, None] == 1 if self.grammar.mirrors else None
        return self._checked(scenes, drawn["aspect"], nodes, features, mirrored)

    def _checked(
        self,
        scenes: Scenes,
        aspect: Tensor,
        nodes: Tensor,
        features: Tensor,
        mirrored: Tensor | None,
    ) -> Values:
        """The checked quantities of some scenes, given their parses."""
        checked, shape = self._counts(scenes.count, (nodes != STOP).sum(1)), self.grammar.shape
        if not self.triplets:
            return checked
        cliques, images = self._cliques(aspect, nodes), torch.arange(len(scenes))[:, None]
        first, second, third = (
            replace(Parts.of_features(scenes, images, feature), mirrored=mirrored)
            for feature in features.unfold(1, 3, 1).unbind(2)
        )
        measured = shape.geometry.measure_triplet(first, second, third, shape.guides[cliques])
        return checked | self._shapes(cliques, measured[..., [*self.triplets[0].columns]])

    def evaluate(self, parameters: Parameters) -> tuple[Tensor | None, Values]:
        return self._log_likelihood(self.problem, parameters), self.simulate(parameters)

    def simulate(self, parameters: Parameters) -> Values:
        """The steps of ``draw_scene`` that the checks look at, for all the photos at once."""
        grammar = self.grammar
        if grammar.components.changes_story:
            return self._simulate_own(parameters)
        with pyro.plate(IMAGES, len(self.problem.scenes)):
            aspect, nodes = draw_parse(grammar, parameters)
            parts = (nodes != STOP).sum(1)
            checked = self._counts(draw_clutter_count(grammar, parameters).long() + parts, parts)
            if not self.triplets:
                return checked
            term, cliques = self.triplets[0], self._cliques(aspect, nodes)
            unseen = torch.zeros(len(nodes), len(term.columns), dtype=torch.float64)
            shapes = [
                draw_clique(grammar, parameters, step, own).get(term.name, unseen)
                for step, own in enumerate(cliques.T, 2)
            ]
        return checked | self._shapes(cliques, torch.stack(shapes, 1))

    @cached_property
    def _story(self) -> OwnStory:
        return OwnStory(self.grammar, self.problem.start)

    def _simulate_own(self, parameters: Parameters) -> Values:
        """The same under the user's factors and program, which need whole features."""
        if type(self.grammar.components.geometry).place is Geometry.place:
            return {}
        drawn = self._story.objects(parameters, len(self.problem.scenes), SCENES_OF_A_FILTER)
        features = torch.arange(drawn.scenes.width).expand_as(drawn.nodes)
        return self._checked(drawn.scenes, drawn.aspect, drawn.nodes, features, None)

    def _counts(self, features: Tensor, parts: Tensor) -> Values:
        baseline = gaussian_baseline(features, self.problem.scenes.count)
        return {"features": features, "parts_observed": parts, POINTWISE: baseline}

    def _cliques(self, aspect: Tensor, nodes: Tensor) -> Tensor:
        """The clique of each three observed nodes in a row, or -1."""
        first, second, third = nodes.unfold(1, 3, 1).unbind(2)
        cliques = self.grammar.chains.clique(aspect[:, None], first, second, third)
        return torch.where(third > START, cliques, -1)

    def _shapes(self, cliques: Tensor, values: Tensor) -> Values:
        """The first triplet's shape, and the largest Mahalanobis distance from the fitted ones."""
        assert self.triplets
        term, family = self.triplets
        rows = self.grammar.shape.rows_of(term, cliques)
        mean, precision = (each[rows] for each in family.unpack(self.problem.start))
        residual = values - mean
        distance = torch.einsum("...d,...de,...e->...", residual, precision, residual).sqrt()
        has_any = cliques[:, 0] >= 0
        return {
            "triplet_shape": torch.where(has_any[:, None], values[:, 0], torch.nan),
            "triplet_misfit": torch.where(has_any, (distance * (cliques >= 0)).amax(1), torch.nan),
        }
