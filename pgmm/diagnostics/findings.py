"""What is sound about a posterior and what is not, in plain words."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pgmm._runtime.locks import exclusive
from pgmm.diagnostics.adapter import POINTWISE, SHARE
from pgmm.diagnostics.advice import Advice
from pgmm.diagnostics.arviz_data import arviz, groups_of, leave_one_out
from pgmm.inference.methods.nuts import MOST_R_HAT

LEAST_SAMPLE_SIZE, MOST_PARETO_K, UNRELIABLE_SHARE = 100, 0.7, 0.01
MOST_JUDGED = 2000  # entries of a parameter
STRAGGLERS = 0.01  # of a parameter's entries: among thousands, some look unmixed by chance
FEWEST_DRAWS = 5
DEVIATIONS = 3.5  # from the replicates' mean; a sound model seldom goes further in a dozen checks

QUANTITIES = {
    "features": "the number of features in a photo",
    "parts_observed": "the number of parts seen in a photo",
    "triplet_shape": "the shape of a photo's first triplet",
    "triplet_misfit": "the misfit of a photo's worst triplet",
    "row_totals": "the rows' totals",
    "row_items": "the number of distinct y in a row",
    "column_totals": "the columns' totals",
    "zero_share": "the share of zeros",
}
MOMENTS = {
    "skew": ("the skew of", "Try more classes, or a skewed distribution."),
    "tails": ("the tails of", "Try more classes, or other tails, such as a Student t's."),
    "persistence": ("the correlation of neighbouring steps of", "Try more states, or more memory."),
    "jumps": ("the jumps between steps of", "Try more states, or more memory."),
}
DISCREPANCIES = {
    "association": ("the association between x and y", "the strongest pattern left over"),
    "blending": ("how rows lean towards other classes", "the residual along the classes' profiles"),
    "deviance": ("the counts", "the deviance of an observation"),
}
UNCHECKED = "unchecked"  # the finding that no data could be drawn from the model


@dataclass(frozen=True)
class Finding:
    """One check: its name, whether it passed (``None`` for a mere note), and a sentence."""

    check: str
    sound: bool | None
    text: str


@exclusive()
def review(result: Any, *, command: bool = False) -> list[Finding]:
    """Judge what ``diagnose`` returned, or what ``az.from_netcdf`` read of it.

    Nothing is called sound unless the model itself was checked. Advice names Python's arguments,
    or the options of the ``command``.
    """
    groups = groups_of(result)
    advice = Advice((posterior := groups["posterior"]).attrs, command)
    findings = [*(_sampler(groups, advice) if "sample_stats" in groups else _guide(advice))]
    if held := posterior.attrs.get("held"):
        text = f"Held at their fitted values, so with no uncertainty: {', '.join(held.split())}."
        findings.append(Finding("held", None, text))
    if estimated := posterior.attrs.get("concentrations"):
        text = f"The Dirichlet priors' concentrations were estimated: {estimated}."
        findings.append(Finding("concentrations", None, text))
    if caveat := posterior.attrs.get("caveat"):
        findings.append(Finding("approximation", None, f"{caveat.capitalize()}."))
    findings += _fitted_shares(groups, advice)
    findings += _leave_one_out(result, groups, advice)
    checks = [*discrepancies(groups, advice), *predictive(groups, advice)]
    if any(check.sound is not None for check in checks):
        return findings + checks
    unchecked = Finding(UNCHECKED, False, f"The model was not checked. {advice.unchecked()}")
    return [unchecked, *(replace(f, sound=None) if f.sound else f for f in findings), *checks]


def _guide(advice: Advice) -> Iterator[Finding]:
    if advice.attributes.get("converged"):
        yield Finding("elbo", True, "The ELBO has levelled off.")
    else:
        yield Finding(
            "elbo", False, advice("The ELBO was still rising; take more steps (<steps>).")
        )
    text = "Variational intervals tend to be too narrow, and R-hat does not apply to them"
    sampler = advice.attributes.get("sampler")
    remedy = advice(f"; check them by sampling (<{sampler}>).") if sampler else "."
    yield Finding("variational", None, text + remedy)


def _some(name: Any, values: xr.DataArray) -> xr.DataArray:
    flat = values.values.reshape(*values.shape[:2], -1)
    chosen = np.random.default_rng(0).permutation(flat.shape[2])[:MOST_JUDGED]
    return xr.DataArray(flat[..., chosen], dims=("chain", "draw", f"{name} entry"))


def pareto_limit(draws: int) -> float:
    """The largest k that this many draws can bear (Vehtari and others, 2024), as in ArviZ."""
    return min(1 - 1 / math.log10(draws), MOST_PARETO_K)


def _sampler(groups: Mapping[str, xr.Dataset], advice: Advice) -> Iterator[Finding]:
    posterior = xr.Dataset({name: _some(name, v) for name, v in groups["posterior"].items()})
    varying = posterior.std(["chain", "draw"]) > 1e-12  # one class has a probability of exactly 1

    def worst(values: xr.Dataset, sign: int) -> tuple[float, str]:
        scores = {
            k: (sign * v).fillna(np.inf).where(varying[k], -np.inf) for k, v in values.items()
        }
        ranked = {str(name): np.sort(score.values, None) for name, score in scores.items()}
        top, name = max((float(v[-1 - int(STRAGGLERS * len(v))]), k) for k, v in ranked.items())
        return sign * top, name

    if not any(values.any() for values in varying.values()):
        yield Finding("r_hat", False, "No parameter varies, so there is nothing to judge.")
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        size, slowest = worst(arviz().ess(posterior), -1)
        if posterior.sizes["chain"] == 1:
            yield Finding(
                "r_hat", False, advice("One chain cannot show convergence; run two (<chains>).")
            )
        else:
            r_hat, name = worst(arviz().rhat(posterior), 1)
            sound = r_hat < MOST_R_HAT
            verdict = "agree" if sound else "disagree, so do not trust the intervals"
            remedy = (
                "" if sound else advice(" Take more draws (<draws>), or fewer groups (<groups>).")
            )
            text = f"The chains {verdict}: the largest R-hat is {r_hat:.3f}, in {name}.{remedy}"
            yield Finding("r_hat", sound, text)
    sound = size >= LEAST_SAMPLE_SIZE
    remedy = "" if sound else advice(f" Take more draws (<draws>), to reach {LEAST_SAMPLE_SIZE}.")
    text = f"The smallest effective sample size is {size:.0f}, in {slowest}.{remedy}"
    yield Finding("ess", sound, text)
    if "diverging" not in groups["sample_stats"]:
        return
    if count := int(groups["sample_stats"]["diverging"].sum()):
        remedy = advice("try <smaller steps>, or fewer groups (<groups>)")
        yield Finding("divergences", False, f"{count} trajectories diverged; {remedy}.")
    else:
        yield Finding("divergences", True, "No trajectory diverged.")


def _fitted_shares(groups: Mapping[str, xr.Dataset], advice: Advice) -> Iterator[Finding]:
    """The shares that ``top`` prints should be this posterior's."""
    if SHARE not in groups.get("constant_data", {}):
        return
    own, drawn = groups["constant_data"][SHARE].values, groups["posterior"][SHARE].values[0]
    if len(drawn) < FEWEST_DRAWS:
        return
    distances = abs(own - drawn.mean(0)) / (drawn.std(0) + 1e-9)
    sound, worst = bool(distances.max() < DEVIATIONS), int(distances.argmax())
    text = (
        f"The fit's shares are{'' if sound else ' not'} this posterior's. Cluster {worst} differs "
        f"most: it has {own[worst]:.1%} in the fit, and {drawn[:, worst].mean():.1%} "
        f"(sd {100 * drawn[:, worst].std():.2g}) here."
    )
    remedy = f" {advice.remedy('fit')}"
    yield Finding("fit", sound, text if sound else text + remedy)


def _leave_one_out(
    result: Any, groups: Mapping[str, xr.Dataset], advice: Advice
) -> Iterator[Finding]:
    if "log_likelihood" not in groups:
        own = advice.attributes.get("model") == "program"
        needed = "observed sites that share a plate" if own else "whole counts"
        yield Finding("loo", None, f"There is no pointwise log likelihood. That needs {needed}.")
        return
    group = groups["log_likelihood"]
    if group.sizes["chain"] * group.sizes["draw"] < LEAST_SAMPLE_SIZE // 2:
        yield Finding(
            "loo", False, advice("There are too few draws for leave-one-out; take more (<draws>).")
        )
        return
    (elpd, shapes), unit = leave_one_out(result), group.attrs["unit"]
    limit = pareto_limit(group.sizes["chain"] * group.sizes["draw"])
    bad = int((~(shapes <= limit)).sum())
    sound = bad <= UNRELIABLE_SHARE * shapes.size
    text = (
        f"Leave-one-out gives {elpd / shapes.size:.4g} nats for each {unit}, and is "
        f"{'reliable' if sound else 'not reliable'}: {bad:,} of {shapes.size:,} have a Pareto k "
        f"above {limit:.2f}."
    )
    remedy = advice(" Take more draws (<draws>), or compare models on held-out data.")
    yield Finding("loo", sound, text if sound else text + remedy)
    if caveat := group.attrs.get("caveat"):
        yield Finding("normalisation", None, f"{caveat.capitalize()}.")


def _described(name: str, advice: Advice) -> tuple[str, str]:
    site, _, moment = name.rpartition(".")
    if site and moment in MOMENTS:
        return f"{MOMENTS[moment][0]} {site!r}", MOMENTS[moment][1]
    if remedy := name in QUANTITIES and advice.remedy(name):
        return QUANTITIES[name], remedy
    return repr(name), "Try more classes, wider priors or another family."


def discrepancies(groups: Mapping[str, xr.Dataset], advice: Advice) -> Iterator[Finding]:
    """Under each draw, the data should lie no further from the model than its replicate does."""
    for name, values in groups.get("discrepancy", {}).items():
        (what, measure), remedy = DISCREPANCIES[str(name)], advice.remedy(str(name))
        own, others = values.values.reshape(-1, 2).T
        if len(own) < FEWEST_DRAWS:
            yield Finding(str(name), None, f"There is too little to check {what}.")
            continue
        sound = bool(own.mean() - others.mean() < DEVIATIONS * others.std() + 1e-9)
        text = (
            f"The model {'explains' if sound else 'does not explain'} {what}: {measure} is "
            f"{own.mean():.3g} in the data, and {others.mean():.3g} (sd {others.std():.2g}) in "
            "data drawn from it."
        )
        yield Finding(str(name), sound, text if sound else f"{text} {remedy}")


def predictive(groups: Mapping[str, xr.Dataset], advice: Advice) -> Iterator[Finding]:
    """Each quantity's mean and spread over the units, against those of data drawn again."""
    for name, drawn in groups.get("posterior_predictive", {}).items():
        if name == POINTWISE:
            continue
        seen, (what, remedy) = groups["observed_data"][name], _described(str(name), advice)
        if bool((drawn == seen).all()):
            yield Finding(str(name), None, f"The model takes {what} as given.")
            continue
        if drawn.sizes["chain"] * drawn.sizes["draw"] < FEWEST_DRAWS or seen.isnull().all():
            yield Finding(str(name), None, f"There is too little to check {what}.")
            continue
        compared: list[tuple[Any, ...]] = []
        statistics: dict[str, Any] = (
            {"mean": np.nanmean, "spread": np.nanstd} if seen.dims else {"value": np.mean}
        )
        for label, statistic in statistics.items():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # no photo may have a triplet
                own = np.atleast_1d(statistic(np.atleast_1d(seen), 0))
                others = statistic(drawn.values.reshape(-1, *seen.shape or (1,)), 1)
                others = others.reshape(len(others), -1)
                middle, spread = np.nanmean(others, 0), np.nanstd(others, 0)
            distances = np.nan_to_num(abs(own - middle) / (spread + 1e-9))
            compared += zip(distances, [label] * len(own), own, middle, spread, strict=True)
        distance, label, value, usual, deviation = max(compared)
        sound = bool(distance < DEVIATIONS)
        text = (
            f"The model {'reproduces' if sound else 'does not reproduce'} {what}: the {label} is "
            f"{value:.4g} in the data, and {usual:.4g} (sd {deviation:.2g}) in data drawn from it."
        )
        yield Finding(str(name), sound, text if sound else f"{text} {remedy}")
