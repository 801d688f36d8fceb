"""Does ``diagnose`` pass right models and fail wrong ones? Forty simulated tables say."""

import argparse
import warnings
from collections import Counter

import numpy as np

import pgmm
from pgmm.diagnostics import review

OF_INFERENCE = (
    "elbo",
    "r_hat",
    "ess",
    "divergences",
    "loo",
    "fit",
)  # these judge the run, not the model
MODELS = {"aspect": pgmm.AspectModel, "one-sided": pgmm.OneSidedClustering}
WRONG = "too few classes", "one class too few", "rows that mix", "bursts"


def simulated(number, first_seed):
    """Even numbers get the model that drew them. The table, its model, and what is wrong."""
    random = np.random.default_rng(first_seed + number)
    fault = WRONG[number // 2 % 4] if number % 2 else None
    kind = (
        "aspect"
        if fault == "rows that mix"
        else [*MODELS][number // 8 % 2 if fault else number // 2 % 2]
    )
    rows, columns, length = (
        random.choice(own) for own in ([60, 100, 200], [20, 50, 150], [40, 100])
    )
    classes = int(random.integers(3, 6))
    items = random.dirichlet(np.full(columns, random.choice([0.1, 0.5, 1.0])), classes)
    if kind == "aspect":
        chances = random.dirichlet(np.full(classes, random.choice([0.2, 0.5])), rows) @ items
    else:
        chances = items[random.integers(classes, size=rows)]
    if fault == "bursts":
        chances = np.array([random.dirichlet(length * row + 1e-6) for row in chances])
    size = {"too few classes": classes // 2, "one class too few": classes - 1}.get(fault, classes)
    model = MODELS["one-sided" if fault == "rows that mix" else kind](size)
    return random.multinomial(random.poisson(length, rows), chances), model, fault


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["svi", "gibbs"])
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tally = Counter()
    for number in range(40):
        table, model, fault = simulated(number, arguments.first_seed)
        model.fit(table)
        for method in arguments.methods:
            findings = review(pgmm.diagnose(model, inference=method))
            failed = [each.check for each in findings if each.sound is False]
            of_model = [name for name in failed if name not in OF_INFERENCE]
            tally[method, "wrong models fail" if fault else "right models pass"] += bool(
                of_model
            ) == bool(fault)
            tally[method, "right models also pass the checks of the run"] += not (fault or failed)
            print(number, table.shape, model.name, fault or "right", method, failed, flush=True)
    for (method, what), count in sorted(tally.items()):
        print(f"{method}: {what}, {count} of 20")


if __name__ == "__main__":
    main()
