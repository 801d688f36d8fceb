"""What is sound about a posterior and what is not, in plain words."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pgmm.diagnostics.arviz_data import arviz, groups_of, leave_one_out
from pgmm.inference.methods.nuts import MOST_R_HAT

LEAST_SAMPLE_SIZE, MOST_PARETO_K, UNRELIABLE_SHARE = 100, 0.7, 0.01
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


@dataclass(frozen=True)
class Finding:
    """One check: its name, whether it passed (``None`` for a mere note), and a sentence."""

    check: str
    sound: bool | None
    text: str


def review(result: Any) -> list[Finding]:
    """Judge what ``diagnose`` returned, or what ``az.from_netcdf`` read of it."""
    groups = groups_of(result)
    posterior = groups["posterior"]
    findings = [*(_sampler(groups) if "sample_stats" in groups else _guide(posterior))]
    if held := posterior.attrs.get("held"):
        text = f"Held at their fitted values, so with no uncertainty: {', '.join(held.split())}."
        findings.append(Finding("held", None, text))
    if caveat := posterior.attrs.get("caveat"):
        findings.append(Finding("approximation", None, f"{caveat.capitalize()}."))
    return [*findings, *_leave_one_out(result, groups), *_predictive(groups)]


def _guide(posterior: xr.Dataset) -> Iterator[Finding]:
    if posterior.attrs.get("converged"):
        yield Finding("elbo", True, "The ELBO has levelled off.")
    else:
        yield Finding("elbo", False, "The ELBO was still rising; take more steps (--steps).")
    yield Finding(
        "variational",
        None,
        "Variational intervals tend to be too narrow, and R-hat does not apply to them; "
        "check a few groups with NUTS (--method nuts).",
    )


def _sampler(groups: Mapping[str, xr.Dataset]) -> Iterator[Finding]:
    posterior = groups["posterior"]
    varying = posterior.std(["chain", "draw"]) > 1e-12  # one class has a probability of exactly 1

    def worst(values: xr.Dataset, sign: int) -> tuple[float, str]:
        scores = {
            k: (sign * v).fillna(np.inf).where(varying[k], -np.inf) for k, v in values.items()
        }
        top, name = max((float(score.max()), str(name)) for name, score in scores.items())
        return sign * top, name

    if not any(values.any() for values in varying.values()):
        yield Finding("r_hat", False, "No parameter varies, so there is nothing to judge.")
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        size, slowest = worst(arviz().ess(posterior), -1)
        if posterior.sizes["chain"] == 1:
            yield Finding("r_hat", False, "One chain cannot show convergence; run two (--chains).")
        else:
            r_hat, name = worst(arviz().rhat(posterior), 1)
            sound = r_hat < MOST_R_HAT
            verdict = "agree" if sound else "disagree, so do not trust the intervals"
            remedy = "" if sound else " Take more draws (--draws), or fewer groups (--groups)."
            text = f"The chains {verdict}: the largest R-hat is {r_hat:.3f}, in {name}.{remedy}"
            yield Finding("r_hat", sound, text)
    sound = size >= LEAST_SAMPLE_SIZE
    remedy = "" if sound else f" Take more draws (--draws), to reach {LEAST_SAMPLE_SIZE}."
    text = f"The smallest effective sample size is {size:.0f}, in {slowest}.{remedy}"
    yield Finding("ess", sound, text)
    if count := int(groups["sample_stats"]["diverging"].sum()):
        remedy = "raise NUTS(target_accept_prob=...), or give smoother priors"
        yield Finding("divergences", False, f"{count} trajectories diverged; {remedy}.")
    else:
        yield Finding("divergences", True, "No trajectory diverged.")


def _leave_one_out(result: Any, groups: Mapping[str, xr.Dataset]) -> Iterator[Finding]:
    if "log_likelihood" not in groups:
        reason = "That needs whole counts, or a program whose observed sites share a plate."
        yield Finding("loo", None, f"There is no pointwise log likelihood. {reason}")
        return
    group = groups["log_likelihood"]
    if group.sizes["chain"] * group.sizes["draw"] < LEAST_SAMPLE_SIZE // 2:
        yield Finding(
            "loo", False, "There are too few draws for leave-one-out; take more (--draws)."
        )
        return
    (elpd, shapes), unit = leave_one_out(result), group.attrs["unit"]
    bad = int((~(shapes <= MOST_PARETO_K)).sum())
    sound = bad <= UNRELIABLE_SHARE * shapes.size
    text = (
        f"Leave-one-out gives {elpd / shapes.size:.4g} nats for each {unit}, and is "
        f"{'reliable' if sound else 'not reliable'}: {bad:,} of {shapes.size:,} have a Pareto k "
        f"above {MOST_PARETO_K}."
    )
    yield Finding("loo", sound, text + " Compare models on held-out data instead." * (not sound))
    if caveat := group.attrs.get("caveat"):
        yield Finding("normalisation", None, f"{caveat.capitalize()}.")


def _predictive(groups: Mapping[str, xr.Dataset]) -> Iterator[Finding]:
    """Each quantity's mean and spread over the units, against those of data drawn again."""
    for name, drawn in groups.get("posterior_predictive", {}).items():
        seen, what = groups["observed_data"][name], QUANTITIES[str(name)]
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
        yield Finding(str(name), sound, text)
