"""Why a program cannot be summed out, each with the line that would mend it."""

from collections.abc import Sequence
from typing import Any

from pgmm.inference.handlers.outer_stack import UnsupportedProgramError

BLOCKS = "if the classes of rows and of columns both explain a table, use pgmm.TwoSidedClustering"


def _refusal(cause: str, *lines: str) -> UnsupportedProgramError:
    return UnsupportedProgramError("\n    ".join([cause, *lines]))


def named_twice(site: str) -> UnsupportedProgramError:
    return _refusal(
        f"two sites are named {site!r}; give each step a name of its own:",
        f'pyro.sample(f"{site}_{{t}}", ...)',
    )


def without_plate(site: str, size: int, dim: int) -> UnsupportedProgramError:
    return _refusal(
        f"the discrete site {site!r} has an axis of {size} without a plate; declare that, around "
        "it and the sites that depend on it:",
        f'with pyro.plate("rows", {size}, dim={dim}):',
    )


def not_enumerable(site: str, distribution: Any) -> UnsupportedProgramError:
    if distribution.event_shape:
        return _refusal(
            f"the discrete site {site!r} is a vector, whose values cannot be listed; make a site "
            "of each entry, or of all their combinations one Categorical:",
            f'{site} = [pyro.sample(f"{site}_{{n}}", dist.Bernoulli(p[..., n])) for n in range(N)]',
        )
    return _refusal(
        f"the values of the discrete site {site!r} cannot be listed; give it a largest value:",
        f'pyro.sample("{site}", dist.Categorical(logits=prior.log_prob(torch.arange(101.0))))',
    )


def scaled_unevenly(site: str) -> UnsupportedProgramError:
    return _refusal(
        f"the discrete site {site!r} is scaled unlike those that it is summed with; a scale around "
        "a discrete site counts repeats, so put it around them all, or on observations alone:",
        'with poutine.scale(scale=weight): pyro.sample("seen", ..., obs=values)',
    )


def not_drawn(site: str) -> UnsupportedProgramError:
    return _refusal(
        f"the site {site!r} is scaled, so one draw of it cannot stand for it; use Variational or "
        "NUTS, or repeat the rows in place of the scale:",
        "data = data.repeat_interleave(counts, 0)",
    )


def too_many(site: str) -> UnsupportedProgramError:
    return _refusal(
        f"with {site!r} too many discrete sites are in use at once; say in the loop how far back "
        "a step looks, with history=0 if the steps are independent:",
        "for t in pyro.markov(range(count), history=1):",
    )


def not_broadcast(site: str, in_loop: bool = False) -> UnsupportedProgramError:
    further = ["for t in pyro.markov(range(count), history=2):"] * in_loop
    return _refusal(
        f"the site {site!r} differs when all the values of its discrete sites are given at once; "
        "index by Vindex, count axes from the right, and do not reduce over such a value"
        + ". A step that looks further back than one must say so" * in_loop
        + ":",
        "Vindex(table)[..., z, :]",
        *further,
    )


def fails_at_once(sites: Sequence[str], error: Exception) -> UnsupportedProgramError:
    cause = (str(error).splitlines() or [type(error).__name__])[0]
    return _refusal(
        f"the program fails after {sites[-1]!r} when it is given all of that site's values at once "
        f"({cause}); {BLOCKS}. Otherwise index by Vindex, and in place of `if` or int() write:",
        "mean = torch.where(z == 1, high, low)",
    )


def outside_its_plate(site: str, variable: str, plate: str) -> UnsupportedProgramError:
    return _refusal(
        f"the site {site!r} depends on {variable!r} outside its plate {plate!r}, which joins all "
        f"the members; {BLOCKS}. Otherwise pad each member's values, and observe them inside:",
        f'with {plate}, pyro.plate("entries", longest, dim=-2), poutine.mask(mask=present):',
    )


def crossed(sites: Sequence[str]) -> UnsupportedProgramError:
    return _refusal(
        f"the discrete sites {[*sites][:4]} lie in plates that cross, as in a block model, which "
        "has no tractable sum; for a table of counts, mean field fits it:",
        "pgmm.TwoSidedClustering().fit(table)",
    )


def too_wide(what: str, entries: float) -> UnsupportedProgramError:
    return _refusal(
        f"summing out {what} takes a table of {entries:.2g} numbers; let fewer discrete sites "
        "meet in one distribution, or give each step fewer rows:",
        "Variational(batch_size=1000).run(problem)",
    )
