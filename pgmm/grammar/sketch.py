"""A grammar written by hand."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Features
from pgmm.features.extractors.descriptor import DIMENSIONS
from pgmm.features.extractors.sift import KadirBradySift
from pgmm.grammar.generic import generic_for
from pgmm.grammar.sampling import sample_features
from pgmm.grammar.starts import Start
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import Priors
from pgmm.models.grammar.appearance import Appearance, GaussianAppearance
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.factors import Factor
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes, as_double
from pgmm.models.grammar.template import Template

SPREAD, SIZE_SPREAD, ANGLE_SPREAD = 0.4, 0.15, 0.2  # in radii, log radius and radians


@dataclass(frozen=True, eq=False)
class Node:
    """One part of an aspect, in units of your choice, with y downwards.

    Attributes:
        looks: its usual descriptor.
        angle: its orientation in radians, for a geometry that uses orientations.
        observed: the probability that it is seen.
        spread: the standard deviation of its position; by default 0.4 radii.
    """

    x: float
    y: float
    radius: float
    looks: ArrayLike
    _: KW_ONLY
    angle: float = 0.0
    observed: float = 0.9
    spread: float | None = None

    def __post_init__(self) -> None:
        try:
            looks = np.asarray(self.looks, float)
            lengths = self.radius, self.radius if self.spread is None else self.spread
            finite = np.isfinite([self.x, self.y, self.angle, *lengths, *looks.ravel()]).all()
            valid = finite and looks.ndim == 1 and looks.size and min(lengths) > 0
            valid = valid and 0 < self.observed < 1
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise InputError(
                "a node needs finite numbers: a radius and a spread above 0, a vector of looks, "
                f"and observed between 0 and 1; got {self}"
            )

    @classmethod
    def near(cls, photo: Features, x: float, y: float, radius: float) -> "Node":
        """The feature of an example photo that is closest to this disc, in pixels."""
        if not len(photo) or radius <= 0:
            raise InputError("give a photo that has features, and a radius above 0")
        distance = np.hypot(*(photo.position - (x, y)).T) / radius
        at = np.hypot(distance, np.log(photo.radius / radius)).argmin()
        x, y = photo.position[at].tolist()
        return cls(
            x, y, float(photo.radius[at]), photo.descriptor[at], angle=float(photo.angle[at])
        )


@dataclass(frozen=True, eq=False)
class Sketch:
    """A grammar written by hand: draw from it, or give it to ``GrammarModel(start=...)``.

    With SIFT's 128 numbers as looks, clutter is the built-in background. With any other number,
    each entry of a clutter descriptor is standard normal.

    Attributes:
        aspects: for each aspect, three or more nodes in the order of its chain.
        shares: the probability of each aspect, and last of no object; by default all alike.
        variation: the standard deviation of a part's looks, where clutter's is 1.
        clutter: the mean number of background features.
        geometry, appearance, priors, factors, program: as for ``GrammarModel``. A site that
            the program leaves free is drawn from its prior, once for each call of ``sample``.
    """

    aspects: Sequence[Sequence[Node]]
    _: KW_ONLY
    shares: Sequence[float] | None = None
    variation: float = 0.3
    clutter: float = 20.0
    geometry: Geometry = field(default_factory=ConditionalGeometry)
    appearance: Appearance = field(default_factory=GaussianAppearance)
    priors: Priors | None = None
    factors: Mapping[str, Factor] | None = None
    program: Callable[[Grammar, Scenes], Any] | None = None

    def __post_init__(self) -> None:
        aspects = self.aspects if isinstance(self.aspects, Sequence) else ()
        if not aspects or not all(
            isinstance(nodes, Sequence) and all(isinstance(node, Node) for node in nodes)
            for nodes in aspects
        ):
            raise InputError("aspects must be a list of lists of nodes, such as [[a, b, c]]")
        for name, kind in ("geometry", Geometry), ("appearance", Appearance):
            if not isinstance(given := getattr(self, name), kind):
                raise InputError(f"{name} must be a {kind.__name__} object, not {given!r}")
        if not (self.program is None or callable(self.program)):
            raise InputError(f"program must be a function of two arguments, not {self.program!r}")
        if not _positive([self.variation, self.clutter]):
            raise InputError(
                f"variation and clutter must be above 0: {self.variation}, {self.clutter}"
            )
        if len(sizes := {np.size(node.looks) for nodes in aspects for node in nodes}) > 1:
            raise InputError(f"the nodes' looks have the lengths {sorted(sizes)}; use one length")
        if self.shares is not None and (
            len(self.shares) != len(aspects) + 1 or not _positive(self.shares)
        ):
            raise InputError(
                f"shares must be {len(aspects) + 1} numbers above 0: one for each aspect, and one "
                f"for no object; got {self.shares}"
            )
        for number, nodes in enumerate(aspects):
            self._check_room(number, nodes)
        self.grammar.families  # noqa: B018  # refuses a prior that does not fit

    def _check_room(self, aspect: int, nodes: Sequence[Node]) -> None:
        if len(nodes) < 3:
            raise InputError(f"aspect {aspect} has {len(nodes)} nodes; give it 3 or more")
        for (i, a), (j, b) in combinations(enumerate(nodes), 2):
            room = self.geometry.clearance * (a.radius + b.radius)
            if j - i <= 2 and math.dist((a.x, a.y), (b.x, b.y)) < room:
                raise InputError(
                    f"nodes {i} and {j} of aspect {aspect} overlap, so they cannot both be seen; "
                    f"put them at least {room:.3g} apart, or make them smaller"
                )

    @cached_property
    def grammar(self) -> Grammar:
        """The first argument of the Pyro programs."""
        size = np.size(self.aspects[0][0].looks)
        generic = generic_for(KadirBradySift(oriented=self.geometry.oriented), size)
        background = generic.density if generic else Background.plain(size)
        identity = torch.eye(background.basis.axes.shape[1], dtype=torch.float64)
        components = Components(
            background=background,
            part_covariance=self.variation**2 * identity,
            feature_count=float(self.clutter),
            geometry=self.geometry,
            appearance=self.appearance,
            factors=self.factors or {},
            priors=self.priors or {},
            program=self.program,
        )
        return Grammar(components, tuple(map(_template, self.aspects)))

    @property
    def parameters(self) -> Parameters:
        """The declared values of the programs' continuous sites, for ``poutine.condition``."""
        nodes = [node for aspect in self.aspects for node in aspect]
        looks = np.array([node.looks for node in nodes], float)
        shares = as_double(
            [*(self.shares if self.shares is not None else [1] * (len(self.aspects) + 1))]
        )
        return self.grammar.with_components(priors={}).maximise() | {
            "aspect_probability": shares / shares.sum(),
            "observed_probability": as_double(
                np.array([(n.observed, 1 - n.observed) for n in nodes])
            ),
            "appearance.mean": as_double(self.grammar.components.background.basis.project(looks)),
        }

    def sample(self, count: int = 1, *, seed: int = 0) -> list[Features]:
        """Draw scenes of features from the declared values."""
        return sample_features(self.grammar, self.parameters, count, seed)

    def _as_start(self) -> Start:
        sift = np.size(self.aspects[0][0].looks) == DIMENSIONS
        return Start(self.grammar, self.parameters, None, None if sift else "sketch")


def _positive(values: Sequence[float]) -> bool:
    try:
        return all(0 < value < math.inf for value in values)
    except TypeError:
        return False


def _template(nodes: Sequence[Node]) -> Template:
    ones = torch.ones(len(nodes), dtype=torch.float64)
    return Template(
        position=torch.tensor([complex(node.x, node.y) for node in nodes], dtype=torch.complex128),
        log_size=as_double([math.log(node.radius) for node in nodes]),
        angle=as_double([node.angle for node in nodes]),
        position_spread=as_double([node.spread or SPREAD * node.radius for node in nodes]),
        size_spread=SIZE_SPREAD * ones,
        angle_spread=ANGLE_SPREAD * ones,
    ).normalised()
