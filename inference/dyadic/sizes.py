"""Choosing the number of classes from a curve of held-out perplexity."""

from collections.abc import Callable

from pgmm.inference.dyadic.initialiser import Sizes
from pgmm.inference.dyadic.tuning import Trial
from pgmm.models.dyadic.dyads import Dyads

NEGLIGIBLE = 0.01  # of what the best size gains over one class
LEAST_LOSS, STANDARD_ERRORS = 0.002, 2  # the first in nats an observation


def choose_sizes(
    attempt: Callable[[Sizes], Trial], held: Dyads, wanted: tuple[int | None, ...], largest: Sizes
) -> tuple[Trial, list[Trial]]:
    """The fewest classes that predict as well as any number does, and all that were tried.

    The sizes that are ``None`` are doubled until that stops paying, and then each is bisected.
    """
    trials: dict[Sizes, Trial] = {}

    def at(sizes: Sizes) -> Trial:
        if sizes not in trials:
            trials[sizes] = attempt(sizes)
        return trials[sizes]

    def rung(size: int) -> Sizes:
        return tuple(k or min(size, most) for k, most in zip(wanted, largest, strict=True))

    def suffices(trial: Trial) -> bool:
        best, count = max(trials.values(), key=lambda each: each.score), held.count.double()
        loss = best.score - trial.score
        spread = float(count @ (best.log_probs - trial.log_probs - loss) ** 2) ** 0.5 / held.total
        negligible = NEGLIGIBLE * (best.score - at(rung(1)).score)
        return loss <= max(STANDARD_ERRORS * spread, negligible, LEAST_LOSS)

    size = 1
    while rung(2 * size) != at(rung(size)).sizes:
        size *= 2
        at(rung(size))
        if size >= 4 and suffices(at(rung(size // 2))):
            break
    chosen = next(trial for trial in trials.values() if suffices(trial))
    for side in (side for side, given in enumerate(wanted) if given is None):
        low, high = 0, chosen.sizes[side]
        while high - low > max(high // 8, 1) and not (high > 16 and low >= 0.75 * high):
            middle = (low + high) // 2
            trial = at((*chosen.sizes[:side], middle, *chosen.sizes[side + 1 :]))
            low, high, chosen = (low, middle, trial) if suffices(trial) else (middle, high, chosen)
    return chosen, sorted(trials.values(), key=lambda trial: trial.sizes)
