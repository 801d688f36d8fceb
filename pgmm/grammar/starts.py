"""A sketch or a fitted model, as the place where learning begins."""

from dataclasses import dataclass

from pgmm.detection.label_map import LabelMap
from pgmm.features.attributed import Extractor
from pgmm.inference.grammar.pursuit.structure import Nodes, assemble
from pgmm.inference.scene.posterior import SceneModel
from pgmm.models.families.base import Parameters
from pgmm.models.families.gaussians import symmetric_inverse
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import as_double
from pgmm.objects.candidates import Proposer
from pgmm.objects.ownership import Ownership
from pgmm.objects.strays import Strays


@dataclass(frozen=True, eq=False)
class Start:
    """A structure with values.

    Attributes:
        extractor: that of a fitted model; a sketch has none.
        background: the name of its background, if learning keeps that unless it is given another.
        ownership, parts, strays, proposer, scene: as in a ``TokenDetector``.
        label_map: its categories, if learning keeps them: with an ownership layer, or if edited.
    """

    grammar: Grammar
    parameters: Parameters
    extractor: Extractor | None
    background: str | None
    ownership: Ownership | None = None
    parts: tuple[tuple[int, ...], ...] = ()
    label_map: LabelMap | None = None
    strays: Strays | None = None
    proposer: Proposer | None = None
    scene: SceneModel | None = None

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
        own = self.grammar.components
        grammar, parameters = assemble(components, self.aspects(components))
        kept = ["aspect_probability"]
        if components.geometry == own.geometry:
            kept += [site for family in grammar.shape.families for site in family.maximise()]
        return grammar, grammar.supported(
            parameters | {site: self.parameters[site] for site in kept}
        )
