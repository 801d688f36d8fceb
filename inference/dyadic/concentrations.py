"""The concentrations of symmetric Dirichlet priors, estimated from the table.

Dirichlet(1 + η) has the mode that EM wants. As a posterior's prior it would add a whole
observation to every cell.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pgmm.inference.handlers.drawing import drawing
from pgmm.models.families.base import Family, Parameters
from pgmm.models.families.proportions import Proportions

SWEEPS = 300
LEAST, MOST = 1e-3, 100.0


def estimate_concentrations(
    counts_at: Callable[[Parameters], Mapping[str, Tensor]],
    families: Sequence[Family],
    start: Parameters,
    sites: Mapping[str, Tensor | None],
) -> dict[str, float]:
    """Stochastic EM: each sweep of Gibbs is followed by Minka's update on the drawn counts.

    ``sites`` holds each one's base measure, if it is not even.
    """
    values, history = dict(start), []
    current = dict.fromkeys(sites, 0.3)
    for _ in range(SWEEPS):
        with drawing():
            counts = counts_at(values)
        current = {
            site: likeliest_concentration(counts[site], now, base=sites[site])
            for site, now in current.items()
        }
        history.append([*current.values()])
        for family in families:
            if isinstance(family, Proportions):
                if family.name in current:
                    own, base = current[family.name], sites[family.name]
                    family = replace(family, pseudo_counts=own * (1 if base is None else base) - 1)
                values |= family.draw(counts[family.name])
    later = torch.tensor(history[SWEEPS // 2 :]).log().mean(0).exp()
    return dict(zip(sites, later.tolist(), strict=True))


def likeliest_concentration(
    counts: Tensor, guess: float, steps: int = 10, base: Tensor | None = None
) -> float:
    """The likeliest concentration of Dirichlet-multinomial rows of whole counts."""
    size, counts = counts.shape[-1], counts.round()
    cells, totals = (each[each > 0].unique(return_counts=True) for each in (counts, counts.sum(-1)))

    def rise(histogram: tuple[Tensor, Tensor], prior: float) -> float:
        values, often = histogram
        return float(
            (often * ((values + prior).digamma() - values.new_tensor(prior).digamma())).sum()
        )

    def of_cells(prior: float) -> float:
        if base is None:
            return rise(cells, prior)
        own, seen = base[counts > 0], counts[counts > 0]
        return float((own * ((seen + prior * own).digamma() - (prior * own).digamma())).sum())

    for _ in range(steps):
        guess = min(max(guess * of_cells(guess) / (size * rise(totals, size * guess)), LEAST), MOST)
    return guess
