"""The gallery's programs: EM against Pyro's SVI, Gibbs against Pyro's NUTS, and their intervals.

python benchmarks/programs.py

Times are of the processor, on one thread.
"""

import argparse
import importlib
import math
import sys
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pyro
import torch
from pyro.infer import MCMC, NUTS, SVI, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_value
from pyro.ops.stats import effective_sample_size

from pgmm.inference import EM, Gibbs, Problem
from pgmm.inference.methods.starts import Starts

GALLERY = Path(__file__).parents[1] / "examples" / "gallery"
NAMES = sorted(path.stem for path in GALLERY.glob("*.py") if path.stem != "common")
CLOSE, RATES, PATIENCE = 0.1, (0.3, 0.1, 0.03), 20  # nats; Adam's; times as long as EM took
WARMUP, DRAWS, SWEEPS, DEPTH = 50, 50, 300, 5
INTERVALS = 120  # at least so many of each program's are counted


def for_pyro(arguments):
    """Stock Pyro takes no -1 under a mask."""
    whole = (torch.is_tensor(each) and each.dtype == torch.long for each in arguments)
    return [
        a.clamp(min=0) if own and a.dim() > 1 else a
        for a, own in zip(arguments, whole, strict=True)
    ]


def to_the_mode(example, seed):
    """How many times as long SVI takes, with its best rate, from the same random start.

    EM's time includes reading the program. SVI is stopped at ``PATIENCE``.
    """
    arguments, _ = example.data(seed)
    problem = Problem(example.model, *arguments)
    start = Starts(problem).draw()
    objectives = EM(start=start).run(problem).objectives
    goal, began = objectives[-1] - CLOSE, time.process_time()
    steps = sum(each < goal for each in objectives)
    EM(start=start, max_steps=steps).run(Problem(example.model, *arguments))
    best = PATIENCE * (ours := time.process_time() - began)
    for rate in RATES:
        pyro.clear_param_store()
        hidden = pyro.poutine.block(example.model, expose=[*start, *plates_in(example, arguments)])
        guide = AutoDelta(hidden, init_loc_fn=init_to_value(values=start))
        svi = SVI(
            example.model, guide, pyro.optim.Adam({"lr": rate}), TraceEnum_ELBO(max_plate_nesting=2)
        )
        began, given = time.process_time(), for_pyro(arguments)
        while (seconds := time.process_time() - began) < best:
            if -svi.step(*given) >= goal:
                best = seconds
    return best / ours


def plates_in(example, arguments):
    nodes = pyro.poutine.trace(example.model).get_trace(*arguments).nodes.values()
    return {plate.name for site in nodes for plate in site.get("cond_indep_stack", ())}


def effective(draws):
    """The median over all the numbers."""
    flat = torch.cat([each.reshape(1, each.shape[1], -1) for each in draws.values()], 2)
    return float(effective_sample_size(flat).clamp(1, 2 * flat.shape[1]).nanmedian())


def effective_draws(example, seed):
    """A second, of Gibbs over those of NUTS. Both start at the truth. No warm-up is timed."""
    arguments, truth = example.data(seed)
    problem, marks = Problem(example.model, *arguments), []
    start = {site: truth[site] for site in problem.start}
    gibbs = Gibbs(start=start, draws=SWEEPS, thinning=1, warmup=WARMUP, chains=1)
    draws = gibbs.run(
        problem, seed=seed, progress=lambda *_: marks.append(time.process_time())
    ).draws
    ours, marks = effective(draws) / (marks[-1] - marks[WARMUP - 1]), []
    kernel = NUTS(
        example.model,
        init_strategy=init_to_value(values=start),
        max_tree_depth=DEPTH,
        max_plate_nesting=2,
    )
    hook = {"hook_fn": lambda *_: marks.append(time.process_time()), "disable_progbar": True}
    (mcmc := MCMC(kernel, DRAWS, WARMUP, **hook)).run(*for_pyro(arguments))
    return ours / (
        effective(mcmc.get_samples(group_by_chain=True)) / (marks[-1] - marks[WARMUP - 1])
    )


def coverage(example, seed):
    """Of 90% intervals, on data whose parameters were drawn from the priors.

    The chain starts at the truth, so that the classes have its numbers.
    """
    held = []
    while len(held) < INTERVALS / 3:
        arguments, truth = example.data(own := 1000 * seed + len(held), 100)
        problem = Problem(example.model, *arguments)
        start = {site: truth[site] for site in problem.start}
        gibbs = Gibbs(start=start, draws=SWEEPS, thinning=1, warmup=WARMUP, chains=1)
        for site, draws in gibbs.run(problem, seed=own).draws.items():
            low, high = np.quantile(draws[0], [0.05, 0.95], axis=0)
            held += [*np.ravel((low <= truth[site].numpy()) & (truth[site].numpy() <= high))]
    return 100 * fmean(held)


def main():
    parts = {"mode": to_the_mode, "draws": effective_draws, "coverage": coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--programs", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    sys.path.insert(0, str(GALLERY))
    torch.set_num_threads(1)
    pyro.enable_validation(False)
    for part in given.only:
        means = []
        for name in given.programs:
            each = [parts[part](importlib.import_module(name), seed) for seed in given.seeds]
            means.append(math.fsum(each) / len(each))
            print(
                f"| {part} | {name} | {means[-1]:.1f} | {np.round(each, 1).tolist()} |", flush=True
            )
        summary = "; ".join(f"{each(means):.1f}" for each in (min, median, fmean))
        print(f"| {part} | least; median; mean | {summary} |")


if __name__ == "__main__":
    main()
