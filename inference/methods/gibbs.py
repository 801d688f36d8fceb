"""Blocked Gibbs sampling: the handlers draw every discrete site, and conjugacy gives the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from pyro.ops.stats import split_gelman_rubin

from pgmm._runtime.errors import whole_number
from pgmm._runtime.progress import Progress
from pgmm.inference.loops import gibbs
from pgmm.inference.methods.base import Method, group_names
from pgmm.inference.methods.nuts import MOST_R_HAT
from pgmm.inference.problem import Problem, Result
from pgmm.inference.sweep import sweep_of
from pgmm.inference.updates import Options
from pgmm.models.families.base import Parameters

DRAWS, FEWEST_DRAWS, MOST_NUMBERS = 500, 20, 4e7


@dataclass(frozen=True, kw_only=True)
class Gibbs(Method):
    """Draws all the discrete sites at once, and then each group of parameters given them.

    A group that is not conjugate takes one step of NUTS in each sweep. The chains leave the same
    start, so their classes have the same numbers, and they run in turn.

    Attributes:
        groups: the parameters that are sampled, by default all. The rest are held.
        draws: how many samples each chain keeps; by default 500, or fewer of a large model.
        thinning: the sweeps for each of them; by default enough for 1,000 sweeps in all, or
            up to 8,000 of a small aspect model.
        warmup, chains: how many sweeps each chain discards first, and of how many.
    """

    groups: Sequence[str] | None = None
    draws: int | None = None
    thinning: int | None = None
    warmup: int = 200
    chains: int = 2

    name: ClassVar[str] = "gibbs"

    def __post_init__(self) -> None:
        for name, least in ("draws", 4), ("thinning", 1), ("warmup", 0), ("chains", 1):
            if getattr(self, name) is not None or name in ("warmup", "chains"):
                whole_number(name, getattr(self, name), least)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self._free(problem)

    def _free(self, problem: Problem) -> list[str]:
        return (
            problem.uncertain() if self.groups is None else problem.sites(group_names(self.groups))
        )

    def _run(self, problem: Problem, start: Parameters, progress: Progress) -> Result:
        free = self._free(problem)
        problem = problem.for_posterior(start) if problem.families else problem
        size = self.chains * sum(start[site].numel() for site in free)
        count = self.draws or int(np.clip(MOST_NUMBERS // size, FEWEST_DRAWS, DRAWS))
        thinning = self.thinning or math.ceil(problem.sweeps / count)
        total = self.warmup + thinning * count
        draws = {s: start[s].new_empty(self.chains, count, *start[s].shape) for s in free}
        lp = torch.empty(self.chains, count, dtype=torch.float64)
        options = Options(warmup=self.warmup, held=[site for site in start if site not in free])
        for chain in range(self.chains):
            sweep = sweep_of(problem.for_run(), options)
            for done, (objective, values) in enumerate(islice(gibbs(sweep, start), 1, total + 1)):
                progress(f"Gibbs, chain {chain + 1}", done, total)
                number, phase = divmod(done - self.warmup, thinning)
                if number >= 0 and phase == thinning - 1:
                    lp[chain, number] = objective
                    for site in free:
                        draws[site][chain, number] = values[site]
        mean = start | {site: values[0].mean(0) for site, values in draws.items()}
        mixed = bool(lp.std() == 0 or split_gelman_rubin(lp) < 2 * MOST_R_HAT - 1)
        return Result(self.name, mean, lp[0].tolist(), mixed, draws, {"lp": lp}, sweep.kinds(free))
