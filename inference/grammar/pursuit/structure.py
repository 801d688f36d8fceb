"""A structure under trial: its aspects, their EM fit, and the score that selects among them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise

import torch
from torch import Tensor

from pgmm.inference.grammar.em import GrammarProblem, Parses, fit_grammar
from pgmm.inference.grammar.own_program import own_values, with_own_sites
from pgmm.inference.grammar.pursuit.alignment import Alignment, estimate_template
from pgmm.inference.grammar.pursuit.checkpoint import Tensors, taken_template, template_tensors
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.loops import EMResult
from pgmm.inference.updates import family_updates, m_step
from pgmm.models.families.base import Parameters
from pgmm.models.families.gaussians import Gaussians
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.grammar.template import Template

NUMBERS_PER_NODE = 6  # of the template, which centres the priors but is fitted to the same data
OCCAM_WEIGHT = 0.4  # the full factor stops growth on a few dozen photos, while nodes still help
MIRROR_COST = 3.0  # nats, during the search: little, since a few nodes gain little from any photo
FOLDS = 5
FREEDOM, REWEIGHTINGS = 4, 4
T_SCALES = 1.17  # of such a Student-t, in the deviation of the Gaussian that it is fitted to
EM_TOLERANCE = 0.05  # per photo; far below the gain that an extension needs


@dataclass(frozen=True, eq=False)
class Nodes:
    """Nodes in chain order, with what carries over from one structure to the next."""

    template: Template
    mean: Tensor
    precision: Tensor
    observed: Tensor

    @classmethod
    def of(
        cls, grammar: Grammar, parameters: Parameters, templates: Sequence[Template]
    ) -> list["Nodes"]:
        """Split a grammar's parameters into each aspect's nodes."""
        observed = parameters["observed_probability"][:, 0]
        nodes = cls(Template.join(templates), *grammar.appearance.unpack(parameters), observed)
        return [nodes[first:last] for first, last in pairwise(grammar.chains.first_row.tolist())]

    @classmethod
    def join(cls, groups: Sequence["Nodes"]) -> "Nodes":
        """The nodes of several groups, in turn."""
        columns = zip(*((g.mean, g.precision, g.observed) for g in groups), strict=True)
        return cls(Template.join([g.template for g in groups]), *map(torch.cat, columns))

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Nodes":
        """The reverse of :meth:`tensors`."""
        return cls(taken_template(rest := dict(tensors)), **rest)

    def tensors(self) -> Tensors:
        """All that it holds, by name."""
        own = {"mean": self.mean, "precision": self.precision, "observed": self.observed}
        return template_tensors(self.template) | own

    def __len__(self) -> int:
        return len(self.template)

    def __getitem__(self, nodes: slice | Tensor) -> "Nodes":
        columns = self.template, self.mean, self.precision, self.observed
        return Nodes(*(column[nodes] for column in columns))  # type: ignore[arg-type]


def node_penalty(photos: int) -> float:
    """The complexity penalty, in nats, of a node that was chosen and placed on so many photos."""
    return NUMBERS_PER_NODE * math.log(photos) / 2


def assemble(
    components: Components,
    aspects: Sequence[Nodes],
    null_offsets: tuple[float, ...] = (),
    mirrors: bool = False,
) -> tuple[Grammar, Parameters]:
    """A grammar, with its geometry at the templates and its aspects equally likely.

    The sites that a user's program adds may depend on the structure, so they begin anew.
    """
    templates = tuple(aspect.template.normalised() for aspect in aspects)
    grammar = Grammar(components, templates, (), mirrors, MIRROR_COST * mirrors, null_offsets)
    nodes = Nodes.join(aspects)
    parameters = grammar.maximise() | grammar.appearance.pack(nodes.mean, nodes.precision)
    parameters["observed_probability"] = torch.stack([nodes.observed, 1 - nodes.observed], 1)
    return grammar, with_own_sites(grammar, grammar.supported(parameters))


@dataclass(frozen=True, eq=False)
class StructureFit:
    """A structure after EM on some scenes."""

    grammar: Grammar
    scenes: Scenes
    em: EMResult[Parses]

    @classmethod
    def of(
        cls,
        components: Components,
        aspects: Sequence[Nodes],
        scenes: Scenes,
        dp: ChainDP,
        steps: int,
        null_offsets: tuple[float, ...] = (),
    ) -> "StructureFit":
        """Run up to ``steps`` of EM from the given aspects."""
        grammar, start = assemble(components, aspects, null_offsets, scenes.has_mirror)
        fit = fit_grammar(grammar, start, scenes, dp=dp, max_steps=steps, tolerance=EM_TOLERANCE)
        return cls(grammar, scenes, fit)

    @classmethod
    def from_tensors(
        cls, components: Components, tensors: Tensors, scenes: Scenes, dp: ChainDP
    ) -> "StructureFit":
        """The fit of a lone aspect again, by one E-step."""
        template, mirrors = taken_template(rest := dict(tensors)), scenes.has_mirror
        grammar = Grammar(components, (template,), (), mirrors, MIRROR_COST * mirrors)
        frozen = replace(dp, candidates=rest.pop("candidates"))
        return cls(grammar, scenes, fit_grammar(grammar, rest, scenes, dp=frozen, max_steps=0))

    def tensors(self) -> Tensors:
        """The tensors from which :meth:`from_tensors` makes this fit again."""
        [template], candidates = self.grammar.templates, self.parses.expected.candidates
        return template_tensors(template) | self.em.parameters | {"candidates": candidates}

    @property
    def parses(self) -> Parses:
        """The posterior under the fitted parameters."""
        return self.em.last.posterior

    @property
    def responsibility(self) -> Tensor:
        """``(images, views, aspects)`` posterior probabilities."""
        return torch.unflatten(self.parses.expected.branch[:, :-1], 1, (self.grammar.views, -1))

    @cached_property
    def mirrored(self) -> Tensor:
        """The photos whose likeliest object is a mirror image."""
        return self.responsibility.amax(2).argmax(1) == 1

    @cached_property
    def faced(self) -> Scenes:
        """The scenes, with those flipped back."""
        return self.scenes.faced(self.mirrored)

    @cached_property
    def score(self) -> float:
        """Equation 19 as a penalised log likelihood, over that of the background alone.

        The maximised posterior would favour any extension. The penalty comes from integrating the
        Gaussians' parameters out under the default priors, at the expected correspondences.
        Each number in a site of the user's program costs what BIC gives it.
        """
        step, grammar = self.em.last, self.grammar
        usual = grammar.with_components(priors={}) if grammar.components.priors else grammar
        gaussians = [group for group in usual.families if isinstance(group, Gaussians)]
        occam = sum(g.log_occam_factors(step.statistics[g.name]).sum() for g in gaussians)
        penalty = node_penalty(len(self.scenes)) * len(grammar.chains.node_of)
        own = sum(value.numel() for value in own_values(grammar, self.em.parameters).values())
        penalty += own * math.log(len(self.scenes)) / 2
        return float(step.posterior.log_ratio.sum() + OCCAM_WEIGHT * occam) - penalty

    def folds(self, dp: ChainDP) -> Iterator[tuple[Tensor, Parameters]]:
        """Each of a few parts of the photos, with the parameters of an M-step without it.

        What a user's program adds or changes has no such step, and stays as it was fitted.
        """
        grammar, parameters = self.grammar, self.em.parameters
        candidates = self.parses.expected.candidates
        whole = GrammarProblem(grammar, self.scenes, parameters, replace(dp, candidates=candidates))
        families = whole.checked().families
        count = min(FOLDS, len(self.scenes))
        folds, statistics = [torch.arange(n, len(self.scenes), count) for n in range(count)], []
        for own in folds:
            frozen = replace(dp, candidates=candidates[own])
            problem = GrammarProblem(grammar, self.scenes[own], parameters, frozen)
            statistics.append(problem.e_step(parameters).statistics)
        for number, own in enumerate(folds):
            others = statistics[:number] + statistics[number + 1 :]
            total = {f.name: reduce(f.combine, [s[f.name] for s in others]) for f in families}
            yield own, m_step(family_updates(families), parameters, total)

    @cached_property
    def alignments(self) -> list[Alignment]:
        """For each aspect, the photos that it explains best, in its own frame."""
        branch = self.responsibility.flatten(1).argmax(1)
        matched, best = self.parses.lattice.parse(branch), branch % len(self.grammar.templates)
        weight = self.responsibility.sum(1).amax(1)
        usable = (weight > 0.5) & ((matched >= 0).sum(1) >= 3)
        rotate = self.grammar.components.geometry.rotation_invariant
        return [
            Alignment.of(template, self.faced, matched, usable & (best == aspect), rotate)
            for aspect, template in enumerate(self.grammar.templates)
        ]

    @cached_property
    def aspects(self) -> list[Nodes]:
        """The fitted aspects, with their templates refitted to the best parses."""
        templates = [*map(_refitted, self.grammar.templates, self.alignments)]
        return Nodes.of(self.grammar, self.em.parameters, templates)


def _refitted(template: Template, aligned: Alignment) -> Template:
    """Places are fitted as Student-t, or stray matches would widen a node and invite more."""
    if not len(aligned.images):
        return template
    seen, feature = aligned.matched.T >= 0, aligned.matched.T.clamp(min=0)
    images = torch.arange(len(aligned.images))
    columns = aligned.position, aligned.log_size, aligned.angle
    examples, refitted = [c[images, feature] for c in columns], template
    for _ in range(REWEIGHTINGS):
        miss = (examples[0] - refitted.position[:, None]).abs() / refitted.position_spread[:, None]
        refitted = estimate_template(examples, seen * (FREEDOM + 2) / (FREEDOM + miss**2), template)
    # Fitting a pose has taken up the scatter of about two nodes in each photo.
    present = seen.sum(0).double().mean()
    widening = T_SCALES * (present / (present - 2)).sqrt()
    return replace(refitted, position_spread=refitted.position_spread * widening)
