"""NUTS on some groups of parameters, with the rest held and the discrete sites summed out."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import pyro.infer
import torch
from pyro.infer.autoguide import init_to_value
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.stats import split_gelman_rubin

from pgmm._runtime.errors import InputError, PgmmWarning, whole_number
from pgmm._runtime.progress import Progress
from pgmm.inference.gradients.coordinates import holding, posterior_coordinates
from pgmm.inference.gradients.hamiltonian import Energy
from pgmm.inference.methods.base import Method, group_names
from pgmm.inference.problem import Problem, Result
from pgmm.models.families.base import Parameters

MOST_R_HAT = 1.05
ADAPTING_WARMUP = 200  # a shorter one estimates a mass matrix that is worse than the coordinates
SCATTER = 1.5  # of the chains' starts, in the coordinates' standard deviations


@dataclass(frozen=True, kw_only=True)
class NUTS(Method):
    """Pyro's No-U-Turn sampler. The chains start scattered around the start, and run in turn.

    Attributes:
        groups: the parameters that are sampled, by default a few small groups. The rest are held.
        draws, warmup, chains: how many samples each chain keeps and discards, and of how many.
            By default a chain keeps 250, or 1,000 of the aspect model, which mixes slowly.
        max_tree_depth, target_accept_prob: as in ``pyro.infer.NUTS``.
        max_parameters: a request for more numbers than this is refused.
    """

    groups: Sequence[str] | None = None
    draws: int | None = None
    warmup: int = 60
    chains: int = 2
    max_tree_depth: int = 7
    target_accept_prob: float = 0.7
    max_parameters: int = 20_000

    name: ClassVar[str] = "nuts"

    def __post_init__(self) -> None:
        least = {"draws": 4, "warmup": 0, "chains": 1, "max_tree_depth": 1, "max_parameters": 1}
        for name, value in least.items():
            if not (name == "draws" and self.draws is None):
                whole_number(name, getattr(self, name), value)
        if not (isinstance(self.target_accept_prob, Real) and 0 < self.target_accept_prob < 1):
            raise InputError(
                f"target_accept_prob must lie in (0, 1), not {self.target_accept_prob}"
            )

    def check(self, problem: Problem) -> None:
        super().check(problem)
        sizes = {site: problem.start[site].numel() for site in self._free(problem)}
        if (total := sum(sizes.values())) > self.max_parameters:
            small = [k for k, v in problem.start.items() if v.numel() <= self.max_parameters]
            raise InputError(
                f"NUTS would sample {total:,} numbers ({max(sizes, key=sizes.__getitem__)} has "
                f"{max(sizes.values()):,}), and its limit is {self.max_parameters:,}; use "
                "Gibbs (--method gibbs) if the priors are conjugate and any counts whole, or "
                "Variational (--method svi), which takes every parameter"
                + (f", or name fewer groups (--groups) among {small}" if small else "")
            )

    def _free(self, problem: Problem) -> list[str]:
        groups = problem.small_groups() if self.groups is None else group_names(self.groups)
        movable = [site for site in problem.start if not problem.is_constant(site)]
        if free := [site for site in problem.sites(groups) if site in movable]:
            return free
        if self.groups is None and movable:
            return [min(movable, key=lambda site: problem.start[site].numel())]
        raise InputError(f"{[*groups]} can take only one value; sample any of {movable}")

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        if problem.caveat:
            warnings.warn(problem.caveat, PgmmWarning, stacklevel=4)
        free, problem = self._free(problem), problem.for_posterior(start)
        count = self.draws or problem.chain_draws
        coordinates, centre = posterior_coordinates(problem, start, free)
        model = holding(problem, start, free, coordinates)
        with torch.enable_grad():
            origin, potential, transforms, _ = initialize_model(
                model, max_plate_nesting=1, init_strategy=init_to_value(values=centre)
            )
            runs = []
            for chain in range(self.chains):

                def report(done: int, chain: int = chain) -> None:
                    progress(f"NUTS, chain {chain + 1}", done, self.warmup + count)

                energy = Energy(potential)
                scattered = energy.scattered(origin, SCATTER if coordinates else 0.1)
                runs.append(self._chain(energy, scattered, count, not coordinates, report))
        points, stats = (
            {name: torch.stack([each[name] for each in part]) for name in part[0]}
            for part in zip(*runs, strict=True)
        )
        draws = {site: transforms[site].inv(points[site]) for site in free}
        mean = start | {site: values[0].mean(0) for site, values in draws.items()}
        mixed = all((split_gelman_rubin(z) < MOST_R_HAT).all() for z in points.values())
        converged = mixed and not stats["diverging"].any()
        return Result(self.name, mean, stats["lp"][0].tolist(), converged, draws, stats)

    def _chain(
        self,
        energy: Energy,
        start: Parameters,
        draws: int,
        unscaled: bool,
        report: Callable[[int], None],
    ) -> tuple[Parameters, Parameters]:
        kernel: Any = _Kernel(  # type: ignore[no-untyped-call]
            potential_fn=energy,
            step_size=0.5,
            adapt_mass_matrix=unscaled or self.warmup >= ADAPTING_WARMUP,
            max_tree_depth=self.max_tree_depth,
            target_accept_prob=self.target_accept_prob,
        )
        rows: list[tuple[float, ...]] = []

        def record(*_: Any) -> None:
            divergences = (
                len(kernel.diagnostics()["divergences"]) if len(rows) >= self.warmup else 0
            )
            lp = -float(kernel._potential_energy_last)
            rows.append((lp, kernel.step_size, energy.calls, divergences, kernel.energy))
            report(len(rows))

        mcmc = pyro.infer.MCMC(
            kernel, draws, self.warmup, start, hook_fn=record, disable_progbar=True
        )
        mcmc.run()
        columns = torch.tensor([(0.0,) * 5, *rows], dtype=torch.float64).T
        lp, step_size, calls, divergences, hamiltonian = columns
        stats = {
            "lp": lp,
            "energy": hamiltonian,
            "step_size": step_size,
            "n_steps": calls.diff().long(),
            "diverging": divergences.diff() > 0,
        }
        return mcmc.get_samples(), {name: values[-draws:] for name, values in stats.items()}


class _Kernel(pyro.infer.NUTS):
    """Keeps the energy of its last trajectory, from which ArviZ works out the BFMI."""

    energy = kinetic = math.nan

    def _sample_r(self, name: str) -> Any:
        momenta = super()._sample_r(name)  # type: ignore[no-untyped-call]
        self.kinetic = float(self._kinetic_energy(momenta[1]))  # type: ignore[no-untyped-call]
        return momenta

    def sample(self, params: Parameters) -> Any:
        potential = float(self._potential_energy_last)  # type: ignore[arg-type]
        point = super().sample(params)  # type: ignore[no-untyped-call]
        self.energy = potential + self.kinetic
        return point
