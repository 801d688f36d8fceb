"""A dyadic model on its table: named axes, and checks on its margins, zeros and residuals."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.diagnostics.adapter import (
    POINTWISE,
    REALISED,
    SHARE,
    Adapter,
    Values,
    data_digest,
    untied,
)
from pgmm.diagnostics.of_program import exchangeable_classes
from pgmm.dyads.fitted import FittedDyads
from pgmm.features.tables.table import label_text
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.finishing import names_classes
from pgmm.inference.dyadic.own_program import OwnProgram
from pgmm.inference.dyadic.own_sites import orderings
from pgmm.inference.dyadic.predicting import mixture_at
from pgmm.inference.dyadic.shares import drawn_share
from pgmm.models.dyadic.axes import CLUSTER, NODE, Y_CLUSTER, axes_of
from pgmm.models.dyadic.bursts import repeats_by_row
from pgmm.models.dyadic.distributions import Mixture
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.hierarchy import Hierarchy
from pgmm.models.dyadic.latent_dirichlet import Topics
from pgmm.models.families.base import Parameters

MOST_OBSERVATIONS = 30_000  # that have a pointwise log likelihood
GIVEN_TOTALS = "RowMultinomial", "Multinomial", "DirichletMultinomial"
CHUNK = 2**22  # entries of observations × levels × leaves
POWER_STEPS, WIDTH = 6, 4


class DyadicAdapter(Adapter):
    """Counts that are not whole have no observations to leave out or to draw again."""

    def __init__(self, fitted: FittedDyads, problem: DyadicProblem, unit: str | None) -> None:
        super().__init__(problem)
        self.problem: DyadicProblem = problem
        self.program, self.dyads, self.unit = problem.program, problem.dyads, unit or "observation"
        self.own = self.program.layout if isinstance(self.program, OwnProgram) else None
        if self.own and not self.own.multinomial:
            if unit == "observation":
                raise InputError('this program scores whole rows; use the unit "row"')
            self.unit = unit or "row"
        if self.unit not in ("observation", "row"):
            raise InputError(f'unit must be "observation" or "row", not {unit!r}')
        if self.unit == "row" and problem.two_sided:
            raise InputError(
                "the two-sided model's rows share the clusters of y, so a row has no likelihood "
                'of its own; use the unit "observation"'
            )
        dyads = self.dyads
        self.whole = bool((dyads.count == dyads.count.round()).all())
        labels = json.dumps([[*map(label_text, side)] for side in (dyads.x_labels, dyads.y_labels)])
        self.comparable = {"data": data_digest([dyads.x, dyads.y, dyads.count, np.bytes_(labels)])}
        if self.program.factors and self.unit == "row" and self.program.cluster_sites:
            self.caveats = ["its factors are"]
        if self.own and self.own.kind not in (None, *GIVEN_TOTALS):
            self.caveats = ["it scores the rows' totals too, so as a model of y given x it is"]
        self.dims = {site: self.program.axes(site) for site in problem.start}
        self.dims |= {"row_totals": ("x",), "row_items": ("x",), "column_totals": ("y",)}
        self.dims[POINTWISE] = ("x" if self.unit == "row" else "observation",)
        self.coords = {"x": dyads.x_labels, "y": dyads.y_labels}
        if isinstance(self.program, Hierarchy):
            self.coords |= {f"{CLUSTER}_{n}": v for n, v in self.program.leaves_by_length.items()}
        if covariates := fitted.initialiser.covariates:
            self.coords["term"] = ["intercept", *covariates.names]
        if not self.own:
            self.dims[SHARE] = axis = (NODE if isinstance(self.program, Hierarchy) else CLUSTER,)
            self.names = {axis[0]: fitted.names()}
            self.names |= {Y_CLUSTER: fitted.names("y")} if problem.two_sided else {}
            self.fitted = {SHARE: fitted.profiles()[0]} if dyads.same_as(fitted.training) else {}
        total = round(dyads.total)
        chosen = np.random.default_rng(0).choice(total, min(total, MOST_OBSERVATIONS), False)
        self.coords["observation"] = chosen = np.sort(chosen)
        self.pairs = torch.searchsorted(dyads.count.cumsum(0), torch.from_numpy(chosen), right=True)

    def symmetries(self, free: Sequence[str]) -> Mapping[str, str]:
        """Classes are arbitrary unless a factor, a prior or a held parameter names them."""
        if self.own:
            return exchangeable_classes(self.problem, free)
        held = {axis for site in self.problem.start if site not in free for axis in axes_of(site)}
        if self.program.factors or self.program.base_measure("aspect_given_x") is not None:
            return {}
        if isinstance(self.program, Hierarchy):
            named = held or any(names_classes(self.problem, axis) for axis in (CLUSTER, NODE))
            return {} if named else {"tree": json.dumps(self.program.parents)}
        axes = (CLUSTER, Y_CLUSTER)[: 1 + self.problem.two_sided]
        arbitrary = [a for a in axes if a not in held and not names_classes(self.problem, a)]
        return {"exchangeable": " ".join(arbitrary)} if arbitrary else {}

    def observed(self) -> Values:
        return self._checked(self.dyads) if self.whole else {}

    def evaluate(self, parameters: Parameters) -> tuple[Tensor | None, Values]:
        if not self.whole:
            return None, {}
        fit = self.problem.fit_at(parameters, [], True)
        clusters = {site: dist.Categorical(q).sample() for site, q in fit.memberships.items()}
        pointwise = self._by_row(fit) if self.unit == "row" else self._by_observation(fit, clusters)
        table = self._drawn(parameters | clusters)
        ones = {s: torch.eye(q.shape[1]).to(q)[clusters[s]] for s, q in fit.memberships.items()}
        mixture, both = self.program.mixture(parameters, ones), (self.dyads, table)
        realised = {
            REALISED + measure.__name__: torch.stack([measure(each, mixture) for each in both])
            for measure in (association, blending, deviance)
        }
        share = {} if self.own else {SHARE: drawn_share(mixture.weights, self.dyads)}
        return pointwise, self._checked(table) | realised | share

    def simulate(self, parameters: Parameters) -> Values:
        return self._checked(self._drawn(parameters)) if self.whole else {}

    def _drawn(self, given: Parameters) -> Dyads:
        draw = poutine.condition(self.program.draw, given)
        return draw(self.dyads.row_totals, self.dyads.shape[1])

    def _baseline(self, table: Dyads) -> Tensor:
        """Each unit's log likelihood under the data's frequencies of y."""
        dyads = self.dyads
        logs = ((dyads.transposed.row_totals + 0.5) / (dyads.total + dyads.shape[1] / 2)).log()
        if self.unit == "row":
            return untied(table.times(logs[:, None])[:, 0])
        if table is dyads:
            return untied(logs[dyads.y[self.pairs]])
        x, totals = dyads.x[self.pairs], table.row_totals  # any observation of the same row
        places = totals.cumsum(0)[x] - torch.rand(len(x), dtype=totals.dtype) * totals[x]
        return untied(logs[table.y[torch.searchsorted(table.count.cumsum(0), places)]])

    def _checked(self, table: Dyads) -> Values:
        rows, columns = table.shape
        return {
            POINTWISE: self._baseline(table),
            "row_totals": table.row_totals.long(),
            "row_items": table.x.bincount(minlength=rows),
            "column_totals": table.y.bincount(table.count, columns).long(),
            "zero_share": torch.tensor(
                1 - len(table.count) / (rows * columns), dtype=torch.float64
            ),
        }

    def _by_row(self, fit: DyadicFit) -> Tensor:
        if CLUSTER in fit.logits:
            total = fit.logits[CLUSTER].logsumexp(1)
            return total - orderings(self.own, self.dyads) if self.own else total
        dyads = self.dyads
        mixture = self.program.mixture(fit.parameters, {})
        logs = mixture_at(mixture, dyads.x, dyads.y).log()
        if isinstance(self.program, Topics):
            urn, chances = fit.parameters["urn_concentration"], logs[dyads.count > 1].exp()
            return dyads.x.bincount(logs, dyads.shape[0]) + repeats_by_row(dyads, chances, urn)
        return dyads.x.bincount(dyads.count * logs, dyads.shape[0])

    def _by_observation(self, fit: DyadicFit, clusters: Parameters) -> Tensor:
        """log P(y | x, the row's other observations).

        Taking y out of the row's posterior q gives 1 / Σ_c q(c) / P(y|c).
        """
        x, y, program = self.dyads.x[self.pairs], self.dyads.y[self.pairs], self.program
        if not program.cluster_sites:
            chances = mixture_at(program.mixture(fit.parameters, {}), x, y)
            if isinstance(program, Topics):  # the urn holds the row's other observations
                urn, others = fit.parameters["urn_concentration"], self.dyads.count[self.pairs] - 1
                chances = (urn * chances + others) / (urn + self.dyads.row_totals[x] - 1)
            return chances.log()
        memberships = dict(fit.memberships)
        if isinstance(program, Hierarchy):
            levels, items = program.levels(fit.parameters), fit.parameters["y_given_node"].T
            size, q = max(CHUNK // program.nodes.numel(), 1), memberships[CLUSTER]
            parts = [
                (q[rows] / (levels[rows] * items[columns][:, program.nodes]).sum(1)).sum(1)
                for rows, columns in zip(x.split(size), y.split(size), strict=True)
            ]
            return -torch.cat(parts).log()
        if Y_CLUSTER in clusters:
            identity = torch.eye(memberships[Y_CLUSTER].shape[1], dtype=torch.float64)
            memberships[Y_CLUSTER] = identity[clusters[Y_CLUSTER]]
        weights, items = program.mixture(fit.parameters, memberships)
        return -mixture_at(Mixture(weights, 1 / items), x, y).log()


def deviance(table: Dyads, mixture: Mixture) -> Tensor:
    """G² for each observation: twice what the table's own frequencies would gain."""
    expected = table.row_totals[table.x] * mixture_at(mixture, table.x, table.y)
    return 2 * (table.count * (table.count / expected).log()).sum() / table.total


class _Residuals:
    """Observed less expected, scaled as in correspondence analysis. No dense table is built."""

    def __init__(self, table: Dyads, mixture: Mixture) -> None:
        totals, self.table, self.items = table.row_totals[:, None], table, mixture.items
        self.expected, self.of_x = totals * mixture.weights, (totals + 1).rsqrt()
        self.of_y = ((self.expected.sum(0) @ self.items)[:, None] + 1).rsqrt()

    def times(self, values: Tensor) -> Tensor:
        own = self.of_y * values
        return self.of_x * (self.table.times(own) - self.expected @ (self.items @ own))

    def back(self, values: Tensor) -> Tensor:
        own = self.of_x * values
        seen = self.table.transposed.times(own)
        return self.of_y * (seen - self.items.T @ (self.expected.T @ own))


def association(table: Dyads, mixture: Mixture) -> Tensor:
    """The residuals' largest singular value: the strength of the class that is lacking most."""
    residuals, random = _Residuals(table, mixture), torch.Generator().manual_seed(0)
    basis = torch.randn(table.shape[1], WIDTH, generator=random).to(mixture.items)
    for _ in range(POWER_STEPS):
        basis = torch.linalg.qr(residuals.back(residuals.times(basis))).Q
    return torch.linalg.matrix_norm(residuals.times(basis), 2)  # type: ignore[no-any-return]


def blending(table: Dyads, mixture: Mixture) -> Tensor:
    """The size of the residuals along the classes' own profiles, where noise is least."""
    residuals = _Residuals(table, mixture)
    return residuals.times(torch.linalg.qr(residuals.of_y * mixture.items.T).Q).norm()  # type: ignore[no-any-return]
