"""The initialisers of the four models."""

from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.special import entr

from pgmm._runtime.elementwise import elementwise, normalised
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.initialiser import (
    Initialiser,
    Settings,
    Sizes,
    item_smoothing,
    noise,
    start_from,
)
from pgmm.inference.dyadic.merging import merge_clusters, roots
from pgmm.inference.dyadic.predicting import mixture_at
from pgmm.inference.dyadic.temperatures import (
    STAGE_RATIO,
    filled_rows,
    noise_edge,
    row_betas,
    schedule,
)
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.models.dyadic.aspect import Aspects
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.factors import XFactor, YFactor
from pgmm.models.dyadic.hierarchy import Hierarchy
from pgmm.models.dyadic.one_sided import OneSided
from pgmm.models.dyadic.two_sided import TwoSided

STAGE_STEPS = 6
UNFORMED = 0.1  # nats that x tells about its cluster
LEAF_SHARE = 0.15  # of the mean row, as a pseudo-count
SPARE_CLUSTERS = 8  # at least this many more than are wanted are found, and then merged
MOST_SPARE_ASPECTS = 32  # more cost time, and the aspects' own steps end no better for them


@dataclass(frozen=True, eq=False)
class AspectInitialiser(Initialiser):
    """Starts near an annealed clustering of the rows."""

    program_type, momentum = Aspects, True
    search_steps = MappingProxyType({"beta": -0.16, "smoothing": 0.6, "x_smoothing": 1.5})

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        correlation = min(noise_edge(dyads) / dyads.total**0.5, 1)
        # Where no pair repeats, the same pseudo-count suits any number of aspects up to 128.
        classes, share = (max(sizes[0], 128), 0.16) if dyads.all_ones else (sizes[0], 0.04)
        return {
            "beta": 1 / (1 + 0.85 * correlation),
            "smoothing": item_smoothing(dyads, classes, share),
            "x_smoothing": 0.2 / sizes[0],
            "prediction_beta": 0.9,
        }

    def only_raised(self, dyads: Dyads) -> set[str]:
        """Where no pair repeats, lower values gain a little perplexity and rank new pairs worse."""
        return super().only_raised(dyads) | ({"beta", "smoothing"} if dyads.all_ones else set())

    def largest(self, dyads: Dyads) -> Sizes:
        return (len(dyads.count),)

    def handler(self, dyads: Dyads, settings: Settings, training: Dyads) -> Collapse:
        return Collapse(settings["beta"])

    def merit(self, fit: DyadicFit, dyads: Dyads) -> float:
        """The plain log likelihood: the tempered one rewards two copies of a large aspect."""
        mixture = fit.program.mixture(fit.parameters, fit.memberships)
        return float((dyads.count * mixture_at(mixture, dyads.x, dyads.y).log()).sum())

    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        [classes] = sizes
        filled = min(classes, filled_rows(dyads))
        clusters = OneSidedInitialiser().clusters(
            dyads, filled, random, most_spare=MOST_SPARE_ASPECTS
        )
        clusters = torch.nn.functional.pad(clusters, (0, classes - clusters.shape[1]))
        if self.factors:  # they name aspects, and the clusters' numbers are arbitrary
            clusters = torch.full_like(clusters, 1 / classes)
        guesses = clusters * dyads.row_totals[:, None], dyads.transposed.times(clusters)
        rows, columns = (_blurred(guess, random) for guess in guesses)
        program = Aspects(classes, **self.constants(dyads, settings), factors=self.factors)
        return start_from(program, dyads, {"aspect_given_x": rows, "y_given_aspect": columns.T}, {})


@dataclass(frozen=True, eq=False)
class OneSidedInitialiser(Initialiser):
    """Anneals too many clusters and merges them, which escapes most local optima."""

    program_type = OneSided
    search_steps = MappingProxyType({"beta": -0.5, "smoothing": 0.6})

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        beta = 0.7 * filled_rows(dyads) / noise_edge(dyads) ** 2
        smoothing = item_smoothing(dyads, sizes[0], 0.06)
        return {"beta": beta, "smoothing": smoothing, "prediction_beta": beta / 2}

    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        rows = self.clusters(dyads, sizes[0], random, beta=settings["beta"])
        return self.start_at(dyads, rows, settings["smoothing"])

    def clusters(
        self,
        dyads: Dyads,
        classes: int,
        random: np.random.Generator,
        beta: float | None = None,
        most_spare: int | None = None,
    ) -> Tensor:
        """Memberships to start from. A user's factors name clusters, so then none are merged."""
        if classes == 1:
            return dyads.count.new_ones(dyads.shape[0], 1)
        spare = max(min(classes, most_spare or classes), SPARE_CLUSTERS)
        found = classes if self.factors else classes + spare
        settings = self.defaults(dyads, (classes,))
        end = max(beta or settings["beta"], settings["beta"] / 2)
        rows = noise(random, (dyads.shape[0], found), 1, dyads.count)
        # Under rows / N, no correlation is strong enough to form clusters.
        usual = min(end, settings["beta"])
        first = min(usual / 2, 4 * filled_rows(dyads) / dyads.total)
        stages = [*schedule(first, usual), *schedule(usual, end), end, end]
        while stages:
            stage, shaken = stages.pop(0), noise(random, rows.shape, 0.05, rows)
            rows = normalised(elementwise(torch.mul, rows, shaken, out=shaken))
            fit = self.start_at(dyads, rows, settings["smoothing"])
            fit = self.advance(fit, dyads, settings | {"beta": stage}, STAGE_STEPS, -np.inf)
            rows = fit.memberships["cluster"]
            if not stages and stage < 1 and _decidedness(rows, dyads) < UNFORMED:
                stages = [min(STAGE_RATIO * stage, 1)] * 2
        if found == classes:
            return rows
        merged = roots(merge_clusters(dyads.transposed.times(rows).T, classes), found)
        return rows.new_zeros(len(rows), classes).index_add(1, merged, rows)

    def start_at(self, dyads: Dyads, rows: Tensor, smoothing: float) -> DyadicFit:
        """The parameters that these memberships give."""
        program = OneSided(rows.shape[1], smoothing, factors=self.factors)
        items = dyads.transposed.times(rows).T
        return start_from(
            program,
            dyads,
            {"cluster_probability": rows.sum(0), "y_given_cluster": items},
            {"cluster": rows},
        )


@dataclass(frozen=True, eq=False)
class TwoSidedInitialiser(Initialiser):
    """Starts from one-sided fits, because a random start collapses to φ = 1."""

    program_type = TwoSided
    search_steps = MappingProxyType({"beta": -0.8, "y_beta": -1.0, "smoothing": 1.2})

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        beta = OneSidedInitialiser().defaults(dyads, sizes)["beta"]
        beta = 4 * beta / (1 + 3 * beta)
        return {"beta": beta, "y_beta": 0.7, "smoothing": 1.0, "prediction_beta": beta / 2}

    def largest(self, dyads: Dyads) -> Sizes:
        return filled_rows(dyads), filled_rows(dyads.transposed)

    def constants(self, dyads: Dyads, settings: Settings) -> dict[str, Any]:
        share = dyads.transposed.row_totals.double() + 0.3 * min(float(dyads.count.mean()), 1)
        return super().constants(dyads, settings) | {"y_share": share / share.sum()}

    def handler(self, dyads: Dyads, settings: Settings, training: Dyads) -> Collapse:
        columns = training.transposed
        return Collapse(
            {
                "cluster": row_betas(settings["beta"], dyads, training),
                "y_cluster": row_betas(settings["y_beta"], columns, columns),
            }
        )

    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        on_x, on_y = (
            {name: XFactor(f.function) for name, f in self.factors.items() if isinstance(f, kind)}
            for kind in (XFactor, YFactor)
        )
        rows = OneSidedInitialiser(on_x).clusters(dyads, sizes[0], random)
        # Soft rows would hide the columns' differences. Noise parts the rows that are tied.
        likeliest = (rows * noise(random, rows.shape, 0.01, rows)).argmax(1)
        rows = torch.eye(sizes[0], dtype=rows.dtype)[likeliest]
        by_cluster = Dyads.of(dyads.transposed.times(rows).numpy(), dyads.count.dtype)
        by_cluster = replace(by_cluster, x_labels=dyads.y_labels)
        columns = OneSidedInitialiser(on_y).clusters(by_cluster, sizes[1], random)
        constants = self.constants(dyads, settings)
        program = TwoSided(sizes[0], sizes[1], **constants, factors=self.factors)
        return start_from(program, dyads, {}, {"cluster": rows, "y_cluster": columns})


@dataclass(frozen=True, eq=False)
class HierarchyInitialiser(Initialiser):
    """Takes its leaves from a one-sided fit, and its tree from merging them."""

    program_type = Hierarchy
    search_steps = MappingProxyType(
        {"beta": -0.6, "level_beta": 0.35, "smoothing": 0.6, "x_smoothing": 1.5}
    )

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        flat = OneSidedInitialiser().defaults(dyads, sizes)
        level_beta = AspectInitialiser().defaults(dyads, sizes)["beta"]
        smoothing = item_smoothing(dyads, sizes[0], 0.04)
        of_rows = min(0.01 * dyads.total / filled_rows(dyads), 0.5)
        return flat | {"smoothing": smoothing, "level_beta": level_beta, "x_smoothing": of_rows}

    def constants(self, dyads: Dyads, settings: Settings) -> dict[str, Any]:
        of_leaf = 2 + LEAF_SHARE * dyads.total / filled_rows(dyads)
        return super().constants(dyads, settings) | {"leaf_smoothing": of_leaf}

    def handler(self, dyads: Dyads, settings: Settings, training: Dyads) -> Collapse:
        rows = row_betas(settings["beta"], dyads, training)
        return Collapse({"cluster": rows, "items": settings["level_beta"]})

    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        rows = OneSidedInitialiser(self.factors).clusters(dyads, sizes[0], random, settings["beta"])
        by_leaf = dyads.transposed.times(rows)
        tree = merge_clusters(by_leaf.T, 1)
        program = Hierarchy(tree, **self.constants(dyads, settings), factors=self.factors)
        along = by_leaf.new_zeros(sizes[0], len(tree))
        for leaf, path in enumerate(program.paths):
            along[leaf, path] = 1 / len(path)
        counts = {"cluster_probability": rows.sum(0), "y_given_node": (by_leaf @ along).T}
        for family in program.row_families(dyads.shape):  # even levels, whatever the prior
            counts[family.name] = torch.full_like(family.maximise()[family.name], 1e6).to(rows)
        return start_from(program, dyads, counts, {})


def _blurred(counts: Tensor, random: np.random.Generator) -> Tensor:
    """Three parts of them, and one of noise around each row's mean."""
    other = noise(random, counts.shape, 0.7, counts)
    other = elementwise(torch.mul, other, counts.mean(1, keepdim=True), out=other)
    return elementwise(torch.lerp, counts, other, 0.25, out=other)


def _decidedness(memberships: Tensor, dyads: Dyads) -> float:
    """The mutual information of x and its cluster."""
    share = dyads.row_totals / dyads.total
    return float(entr(share @ memberships).sum() - share @ entr(memberships).sum(1))
