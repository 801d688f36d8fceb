"""A sketch or a fitted model, as the place where learning begins."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch

from pgmm._runtime.arrays import Array
from pgmm.detection.label_map import LabelMap
from pgmm.features.attributed import Extractor
from pgmm.grammar.calibration import Calibration
from pgmm.inference.grammar.own_program import own_values
from pgmm.inference.grammar.pursuit.structure import Nodes, assemble
from pgmm.models.families.base import Parameters, prior_modes
from pgmm.models.families.gaussians import symmetric_inverse
from pgmm.models.grammar.grammar import Components, Earlier, Grammar
from pgmm.models.grammar.scenes import as_double

if TYPE_CHECKING:  # detection with SIFT starts sooner without these
    from pgmm.inference.scene.posterior import SceneModel
    from pgmm.objects.candidates import Proposer
    from pgmm.objects.ownership import Ownership
    from pgmm.objects.strays import Strays


class Calibrated(NamedTuple):
    """The same fields of a ``KeypointDetector``."""

    calibration: Calibration
    categories: tuple[int, ...]
    offsets: torch.Tensor
    outlines: Array


@dataclass(frozen=True, eq=False)
class Start:
    """A structure with values.

    Attributes:
        extractor: that of a fitted model; a sketch has none.
        background: the name of its background, if learning keeps that unless it is given another.
        ownership, parts, strays, proposer, scene: as in a ``TokenDetector``.
        label_map: its categories, if learning keeps them: with an ownership layer, or if edited.
        photos: how many a fitted model was learnt from, with those that it carried.
        calibrated: what a model on keypoints learnt from its photos after its parameters.
    """

    grammar: Grammar
    parameters: Parameters
    extractor: Extractor | None
    background: str | None
    ownership: "Ownership | None" = None
    parts: tuple[tuple[int, ...], ...] = ()
    label_map: LabelMap | None = None
    strays: "Strays | None" = None
    proposer: "Proposer | None" = None
    scene: "SceneModel | None" = None
    photos: float = 0
    calibrated: Calibrated | None = None

    @property
    def has_guide(self) -> bool:
        """Whether a guide proposes its objects."""
        return bool(self.proposer and self.proposer.guide)

    @property
    def from_boxes(self) -> bool:
        """Whether it was learnt from complete photos alone."""
        return bool(self.ownership and not self.ownership.uses_salience)

    def aspects(self, components: Components) -> list[Nodes]:
        """The nodes, with their looks carried into the appearance space of ``components``."""
        own, parameters = self.grammar.components.background, self.parameters
        if components.background.appearance is not own.appearance:
            descriptors = own.basis.restore(parameters["appearance.mean"].numpy())
            mean = as_double(components.background.basis.project(descriptors))
            precision = symmetric_inverse(components.part_covariance).expand(len(mean), -1, -1)
            parameters = parameters | self.grammar.appearance.pack(mean, precision)
        return Nodes.of(self.grammar, parameters, self.grammar.templates)

    def under(self, components: Components) -> tuple[Grammar, Parameters]:
        """The same structure with other components, keeping the values that still apply."""
        grammar, parameters = assemble(components, self.aspects(components))
        kept = ["aspect_probability", *self._shape_sites(components)]
        if components.program is self.grammar.components.program:
            kept += own_values(grammar, parameters).keys() & self.parameters.keys()
        return grammar, grammar.supported(
            parameters | {site: self.parameters[site] for site in kept}
        )

    def carried_into(
        self, grammar: Grammar, parameters: Parameters, photos: int
    ) -> tuple[Grammar, Parameters]:
        """With its values as priors, for a fit to fewer ``photos`` than it was learnt from.

        They stand for the photos that are lacking, so none counts twice. Its aspects must be the
        grammar's first.
        """
        if photos >= self.photos:
            return grammar, parameters
        sites = ["observed_probability", *self._shape_sites(grammar.components)]
        own = self.grammar.components.background.appearance
        if grammar.components.background.appearance is own:
            sites += ["appearance.mean", "appearance.precision"]
        usual = grammar.with_components(priors={}).maximise()
        values = {
            site: torch.cat([self.parameters[site], usual[site][len(self.parameters[site]) :]])
            for site in sites
        }
        begun = {**parameters}
        for site in sites:  # a new aspect begins where its search left it
            known = len(self.parameters[site])
            begun[site] = torch.cat([self.parameters[site], parameters[site][known:]])
        shares = self.parameters["aspect_probability"]
        new = shares.new_zeros(len(grammar.templates) + 1 - len(shares))
        values["aspect_probability"] = torch.cat([shares[:-1], new, shares[-1:]])
        grammar = replace(grammar, earlier=Earlier(values, self.photos - photos))
        return grammar, grammar.supported(begun)

    def _shape_sites(self, components: Components) -> list[str]:
        """Those of the geometry, if it stays the same."""
        same = components.geometry == self.grammar.components.geometry
        return [*prior_modes(self.grammar.shape.families)] if same else []
