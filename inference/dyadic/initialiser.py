"""What fitting needs to know of a model beyond its program: settings, and where to start."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.elementwise import PIECE, empty_like
from pgmm._runtime.work import map_tasks
from pgmm.features.tables.covariates import Covariates
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem, fit_program
from pgmm.inference.dyadic.temperatures import filled_rows, row_betas
from pgmm.inference.handlers.collapse.handler import Collapse
from pgmm.inference.handlers.collapse.mean_field import tempered_softmax
from pgmm.inference.updates import family_updates, m_step
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.factors import DyadicFactor
from pgmm.models.dyadic.latent_dirichlet import LatentDirichlet
from pgmm.models.dyadic.program import DyadicProgram
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import apply_priors

Settings = dict[str, float]
"""Temperatures and pseudo-counts. Their names end in ``beta`` and in ``smoothing``."""

Sizes = tuple[int, ...]
"""The number of classes, and for the two-sided model also that of the y."""

ROUGH = 1e-4  # nats an observation: enough to compare runs
SWEEPS = 2  # of mean field in each evaluation, from memberships that are kept up to date
RESTART_STEPS, FOLDING_STEPS = 25, 40


@dataclass(frozen=True, eq=False)
class Initialiser(ABC):
    """A dyadic model's starting values and hyperparameters."""

    factors: Mapping[str, DyadicFactor] = field(default_factory=dict)
    covariates: Covariates | None = field(default=None, kw_only=True)

    program_type: ClassVar[type[DyadicProgram]]
    search_steps: ClassVar[Mapping[str, float]]
    """The first step of the search for each setting, in log (1/β - 1) or in log pseudo-counts."""
    momentum: ClassVar[bool] = False
    """Whether EM has momentum, for which all the parameters must be probabilities."""
    measure: ClassVar[str] = "perplexity"
    """What tuning lowers on held-out observations."""

    @abstractmethod
    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        """Every setting, at a value guessed from the table's size."""

    @abstractmethod
    def begin(
        self, dyads: Dyads, sizes: Sizes, settings: Settings, random: np.random.Generator
    ) -> DyadicFit:
        """A random start for EM."""

    def only_raised(self, dyads: Dyads) -> set[str]:
        """What the search does not lower. Less smoothing of rows only makes them slow to change."""
        return {"x_smoothing"}

    def largest(self, dyads: Dyads) -> Sizes:
        """The most classes that the table can fill."""
        return (filled_rows(dyads),)

    def handler(self, dyads: Dyads, settings: Settings, training: Dyads) -> Collapse:
        """The E-step for ``dyads``, at the temperatures that ``settings`` give to ``training``."""
        return Collapse({"cluster": row_betas(settings["beta"], dyads, training)})

    def constants(self, dyads: Dyads, settings: Settings) -> dict[str, Any]:
        """The program's arguments that follow from the table and the settings."""
        return {name: value for name, value in settings.items() if name.endswith("smoothing")}

    def advance(
        self, fit: DyadicFit, dyads: Dyads, settings: Settings, steps: int, tolerance: float = ROUGH
    ) -> DyadicFit:
        """Go on with EM, under these settings."""
        columns = fit.memberships.get("y_cluster")
        handler = replace(self.handler(dyads, settings, dyads), columns=columns, sweeps=1)
        program = replace(fit.program, **self.constants(dyads, settings))
        return fit_program(
            program,
            fit.parameters,
            dyads,
            handler,
            max_steps=steps,
            tolerance=tolerance,
            momentum=self.momentum,
        )

    def problem(self, fit: DyadicFit, dyads: Dyads, settings: Settings) -> DyadicProblem:
        """The fit's program in double precision, with its parameters as the start."""
        dyads = replace(dyads, count=dyads.count.double())
        columns = fit.memberships.get("y_cluster")
        handler = replace(self.handler(dyads, settings, dyads), columns=columns, sweeps=SWEEPS)
        return DyadicProblem(fit.program, dyads, in_float64(fit), handler)

    def merit(self, fit: DyadicFit, dyads: Dyads) -> float:
        """What runs under the same settings are compared by."""
        return fit.objectives[-1]

    def best_start(
        self,
        dyads: Dyads,
        sizes: Sizes,
        settings: Settings,
        restarts: int,
        random: np.random.Generator,
        steps: int = RESTART_STEPS,
        merit: Callable[[DyadicFit], float] | None = None,
    ) -> DyadicFit:
        """Take a few steps from each of several starts, and keep the likeliest."""
        starts = (self.begin(dyads, sizes, settings, random) for _ in range(restarts))
        fits = (self.advance(start, dyads, settings, steps) for start in starts)
        return max(fits, key=merit or (lambda fit: self.merit(fit, dyads)))

    def on_rows(self, fit: DyadicFit, dyads: Dyads) -> DyadicFit:
        """With whatever the program holds for each row taken from this table."""
        if self.covariates is None:
            return fit
        features = torch.from_numpy(self.covariates.extended(dyads.covariates).at(dyads.x_labels))
        program: Any = fit.program
        return fit._replace(program=replace(program, features=features))

    def fold_in(
        self, fit: DyadicFit, dyads: Dyads, settings: Settings, training: Dyads
    ) -> DyadicFit:
        """Infer new rows, with everything that they share held fixed."""
        settings = _for_fit(settings, fit)
        program = self.on_rows(fit, dyads).program.for_new_rows(dyads.shape[1])
        free = apply_priors(program.row_families(dyads.shape), program.priors)
        start = {name: value for family in free for name, value in family.maximise().items()}
        parameters = fit.parameters | {name: value.to(dyads.count) for name, value in start.items()}
        if not (dyads.total or fit.program.cluster_sites):  # Pyro has no empty plate
            return fit._replace(parameters=parameters)
        columns = fit.memberships.get("y_cluster")
        handler = replace(self.handler(dyads, settings, training), columns=columns, sweeps=0)
        # A fixed number of steps, so that a row's result does not depend on the other rows.
        return fit_program(
            program,
            parameters,
            dyads,
            handler,
            max_steps=FOLDING_STEPS if free else 0,
            tolerance=-np.inf,
            free=free,
        )


def _for_fit(settings: Settings, fit: DyadicFit) -> Settings:
    """A posterior mean is not tempered, even in an ensemble whose other members are."""
    sampled = isinstance(fit.program, LatentDirichlet)
    return settings | {"beta": 1.0, "prediction_beta": 1.0} if sampled else settings


def in_float64(fit: DyadicFit) -> Parameters:
    """The parameters, with probabilities that sum to one at that precision."""
    values = {site: value.double() for site, value in fit.parameters.items()}
    others = {"association", *getattr(fit.program, "hyperpriors", ())}
    sums = {*values} - others if fit.program.sites else set()
    return {k: v / v.sum(-1, keepdim=True) if k in sums else v for k, v in values.items()}


def for_prediction(fit: DyadicFit, dyads: Dyads, settings: Settings, training: Dyads) -> DyadicFit:
    """The same with the rows' memberships at ``prediction_beta``, which softens them."""
    if "cluster" not in fit.logits:
        logits = fit.program.mixture(fit.parameters, {}).weights.log()
        return fit._replace(
            memberships={"aspect": (_for_fit(settings, fit)["prediction_beta"] * logits).softmax(1)}
        )
    beta = row_betas(settings["prediction_beta"], dyads, training)[:, None]
    rows = tempered_softmax(fit.logits["cluster"], beta)
    return fit._replace(memberships=fit.memberships | {"cluster": rows})


def start_from(
    program: DyadicProgram,
    dyads: Dyads,
    counts: dict[str, Tensor],
    memberships: dict[str, Tensor],
) -> DyadicFit:
    """The parameters that an M-step gives from guessed counts and memberships."""
    statistics = program.statistics(dyads, counts, memberships)
    parameters = m_step(family_updates(program.families(dyads.shape)), {}, statistics)
    return DyadicFit(program, parameters, {}, memberships, [], False)


def noise(
    random: np.random.Generator, shape: tuple[int, ...], spread: float, like: Tensor
) -> Tensor:
    """Log-normal multipliers. Each piece has its own stream, so threads can share the work."""
    values = empty_like(like, shape)
    parts = values.view(-1).split(PIECE)

    def fill(job: tuple[Tensor, np.random.Generator]) -> None:
        part, stream = job
        part.copy_(torch.from_numpy(stream.standard_normal(len(part)))).mul_(spread).exp_()

    [*map_tasks(fill, [*zip(parts, [random, *random.spawn(len(parts) - 1)], strict=True)])]
    return values


def item_smoothing(dyads: Dyads, classes: int, share: float) -> float:
    """The pseudo-count on P(y|class) that adds this share to the observations."""
    return min(share * dyads.total / (classes * dyads.shape[1]), 0.5)
