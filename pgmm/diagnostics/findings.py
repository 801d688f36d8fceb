"""What is sound about a posterior and what is not, in plain words."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pgmm._runtime.locks import exclusive
from pgmm.diagnostics.advice import Advice
from pgmm.diagnostics.arviz_data import arviz, groups_of, leave_one_out
from pgmm.diagnostics.finding import UNCHECKED, Finding
from pgmm.diagnostics.model_checks import discrepancies, predictive
from pgmm.inference.methods.nuts import MOST_R_HAT

LEAST_SAMPLE_SIZE, MOST_PARETO_K, UNRELIABLE_SHARE = 100, 0.7, 0.01
MOST_JUDGED = 2000  # entries of a parameter
STRAGGLERS = 0.01  # of a parameter's entries: among thousands, some look unmixed by chance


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
