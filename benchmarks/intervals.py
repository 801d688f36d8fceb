"""Simulation-based calibration: draw parameters and data, and see how often intervals hold them.

Inference never sees the truth of what it infers. Where classes are exchangeable, the quantities
do not depend on their numbering.
"""

import argparse
import warnings

import numpy as np
import pyro
import torch
from pyro import poutine
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import pgmm
from pgmm.grammar.sampling import sample_features
from pgmm.inference import EM, NUTS, ChainDP, Collapse, Gibbs, Variational
from pgmm.inference.dyadic.em import DyadicProblem
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.models import Aspects, Hierarchy, OneSided

ROWS, COLUMNS = 20, 6
SAMPLED = ["aspect_probability", "observed_probability", "clutter_rate"]


def dyadic(program, rows, quantities):
    def simulate():
        truth, totals = program.sample_parameters((rows, COLUMNS)), torch.full((rows,), 30)
        dyads = poutine.condition(program.draw, truth)(totals, COLUMNS)
        starts = [program.sample_parameters(dyads.shape) for _ in range(4)]
        problems = [DyadicProblem(program, dyads, start, Collapse()) for start in starts]
        best = max((EM().run(problem) for problem in problems), key=lambda r: r.objectives[-1])
        return DyadicProblem(program, dyads, best.parameters, Collapse()), truth, [*truth]

    return simulate, quantities


def grammar():
    looks = 2 * np.eye(4)
    corners = (0, 0), (5, 0), (5, 5), (0, 5)
    nodes = [pgmm.Node(x, y, 0.5, own) for (x, y), own in zip(corners, looks, strict=True)]
    sketch = pgmm.Sketch([nodes], variation=0.6, clutter=3)
    held = {site: value for site, value in sketch.parameters.items() if site not in SAMPLED}

    def simulate():
        truth = poutine.condition(sketch.grammar.sample_parameters, held)()
        photos = sample_features(sketch.grammar, truth, 30, int(torch.randint(2**31, ())))
        scenes = sketch.grammar.components.background.encode(photos)
        return GrammarProblem(sketch.grammar, scenes, sketch.parameters, ChainDP()), truth, SAMPLED

    def quantities(p):
        parts = p["aspect_probability"][..., :1], p["observed_probability"][..., 0]
        return torch.cat([*parts, p["clutter_rate"][..., None]], -1)

    return simulate, quantities


def marginal(p):
    return (p["cluster_probability"][..., None] * p["y_given_cluster"]).sum(-2)


CASES = {
    "aspect": lambda: dyadic(
        Aspects(2), 8, lambda p: (p["aspect_given_x"] @ p["y_given_aspect"])[..., 0, :]
    ),
    "one-sided": lambda: dyadic(OneSided(2), ROWS, marginal),
    "hierarchical": lambda: dyadic(
        Hierarchy((2, 2, -1)), 8, lambda p: p["y_given_node"][..., 2, :]
    ),
    "grammar": grammar,
}


def topics(seeds):
    """As a user would: tables of 100 × 20 and 200 × 200, with the concentrations estimated.

    It counts every topic probability, so the topics are matched to the true ones.
    """
    covered = {"gibbs": [], "svi": []}
    for seed in seeds:
        rows, columns, classes, of_x, of_y = [(100, 20, 4, 0.5, 0.5), (200, 200, 5, 0.2, 0.1)][
            seed % 2
        ]
        random = np.random.default_rng(seed)
        blend = random.dirichlet([of_x] * classes, rows)
        items = random.dirichlet([of_y] * columns, classes)
        problem = pgmm.AspectModel(classes).fit(random.multinomial(100, blend @ items)).problem()
        for method in Gibbs(chains=1, thinning=2), Variational():
            drawn = method.run(problem, seed=seed).draws["y_given_aspect"][0].numpy()
            order = linear_sum_assignment(cdist(items, drawn.mean(0)))[1]
            covered[method.name].append(
                (abs((drawn[:, order] < items).mean(0) - 0.5) < 0.45).mean()
            )
    for name, found in covered.items():
        print(f"topics, {name}: {np.mean(found):.1%} ± {stats.sem(found):.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=[*CASES, "topics"], help=f"topics, or {[*CASES]}"
    )
    parser.add_argument("--simulations", type=int, default=40)
    parser.add_argument("--methods", nargs="+", default=["gibbs", "nuts", "svi"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pgmm.PgmmWarning)
    print("model, method: coverage of 90% intervals ± its error; p that the first's ranks are even")
    for case in arguments.cases:
        if case == "topics":
            topics(range(100, 100 + arguments.simulations // 2))
            continue
        (simulate, quantities), ranks = CASES[case](), {name: [] for name in arguments.methods}
        for seed in range(arguments.simulations):
            pyro.set_rng_seed(seed)
            problem, truth, groups = simulate()
            for method in (
                Gibbs(groups=groups, draws=100, thinning=2, warmup=30, chains=1),
                NUTS(groups=groups, draws=100, warmup=50, chains=1),
                Variational(groups=groups, steps=200),
            ):
                if method.name not in ranks:
                    continue
                drawn = quantities(
                    {k: v[0] for k, v in method.run(problem, seed=seed).draws.items()}
                )
                below = (drawn < quantities(truth)).sum(0)
                ranks[method.name].append((below + torch.rand(below.shape)) / (len(drawn) + 1))
        for name, found in ranks.items():
            found = torch.stack(found).numpy()
            covered = (abs(found - 0.5) < 0.45).mean(1)
            even = stats.kstest(found[:, 0], "uniform").pvalue
            print(
                f"{case}, {name}: {covered.mean():.1%} ± {stats.sem(covered):.1%}; {even:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
