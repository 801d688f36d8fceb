"""From a model and its data to a posterior with all of ArviZ's groups."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import xarray as xr
from pyro import poutine

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm.diagnostics.adapter import POINTWISE, REALISED, SHARE, Adapter, Values
from pgmm.diagnostics.alignment import aligned
from pgmm.diagnostics.arviz_data import as_inference_data, dataset, storable
from pgmm.diagnostics.of_dyads import DyadicAdapter
from pgmm.diagnostics.of_grammar import GrammarAdapter
from pgmm.diagnostics.of_program import ProgramAdapter
from pgmm.dyads.base import DyadicModel
from pgmm.features.extraction import extract
from pgmm.grammar.estimator import GrammarModel
from pgmm.inference.dyadic.em import DyadicProblem
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.inference.loops import gibbs
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.choice import as_method
from pgmm.inference.methods.gibbs import Gibbs
from pgmm.inference.methods.nuts import NUTS
from pgmm.inference.methods.point import PointMethod
from pgmm.inference.problem import SINGULAR, Problem, Result, isolated
from pgmm.inference.sweep import sweep_of
from pgmm.inference.updates import Options
from pgmm.models.families.base import Parameters, sample_all

PRIOR_DRAWS = 100
LARGE = 2**22  # an array with more entries is stored in single precision


@exclusive()
def diagnose(
    model: GrammarModel | DyadicModel | Problem,
    data: Any = None,
    *,
    inference: str | Method | None = None,
    unit: str | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Any:
    """A model's posterior, as ArviZ's ``InferenceData`` (0.23) or ``DataTree`` (1.x).

    Args:
        model: a fitted estimator, which is not changed, or a ``Problem`` with your own program.
        data: images for a grammar. A dyadic model has its training table by default.
        inference: ``"svi"``, ``"gibbs"``, ``"nuts"``, or an object of one of their classes.
            By default it is Gibbs for a model that was fitted so, and otherwise SVI.
        unit: of a dyadic model's log likelihood: ``"observation"`` (the default) or ``"row"``.
    """
    method = as_method(inference or default_inference(model))
    if isinstance(method, PointMethod):
        raise InputError(f'{method.name} gives no posterior; use "svi", "gibbs" or "nuts"')
    adapter = _adapter(model, data, method, unit, progress)
    result = method.run(adapter.problem, seed=seed, progress=progress)
    with isolated(seed), torch.no_grad():
        adapter.problem = adapter.problem.for_posterior(result.parameters)
        if isinstance(adapter, ProgramAdapter):
            adapter.problem.start = result.parameters
        groups = _groups(adapter, result, progress)
    groups["posterior"].attrs |= _for_advice(model, adapter, result)
    return as_inference_data(groups)


def default_inference(model: Any) -> str:
    """A fit that is a chain's mean is checked by the same sampler."""
    sampled = isinstance(model, DyadicModel) and model._fitted.rows.fits[0].draws
    return "gibbs" if sampled else "svi"


def _for_advice(model: Any, adapter: Adapter, result: Result) -> dict[str, Any]:
    """The kind of model, and after a guide, a sampler that would take it."""
    known: dict[str, Any] = {"model": "grammar" if isinstance(model, GrammarModel) else "program"}
    if isinstance(adapter, DyadicAdapter):
        weighting = model._fitted.preprocessor.weighting
        known = {"model": model.name, "weighting": weighting, "whole": int(adapter.whole)}
        known["sampled"] = int(model.summary()["inference"] == "gibbs")
    for sampler in (Gibbs(), NUTS()) if result.method == "svi" else ():
        with suppress(InputError), isolated(0):
            sampler.check(adapter.problem)
            if isinstance(sampler, Gibbs):  # which refuses only when it first draws
                next(
                    gibbs(sweep_of(adapter.problem.for_run(), Options(warmup=0)), result.parameters)
                )
            return known | {"sampler": sampler.name}
    return known


def _adapter(
    model: Any, data: Any, method: Method, unit: str | None, progress: Progress
) -> Adapter:
    if isinstance(model, DyadicModel):
        problem = model.problem(data)
        assert isinstance(problem, DyadicProblem)
        return DyadicAdapter(model._fitted, problem, unit)
    if isinstance(model, Problem) and data is None and unit is None:
        return ProgramAdapter(model)
    if not isinstance(model, GrammarModel):
        raise InputError(f"give a fitted model, or a Problem without data and unit, not {model!r}")
    if data is None or unit not in (None, "photo"):
        raise InputError("a grammar is diagnosed on images, and its unit is the photo; give those")
    grammar, detector = model.grammar_, model._fitted.detector
    # Reading photos is slow, and a check needs none.
    method.check(
        GrammarProblem(grammar, grammar.templates[0].layouts(), detector.sites, detector.dp)
    )
    read = [item for item in extract(data, model._fitted.extractor, progress) if not item.error]
    problem = model.problem([item.features for item in read if item.features is not None])
    assert isinstance(problem, GrammarProblem)
    return GrammarAdapter(problem, [item.name for item in read])


def _groups(adapter: Adapter, result: Result, progress: Progress) -> dict[str, xr.Dataset]:
    def group(values: Values, sampled: bool = True) -> xr.Dataset:
        arrays = {k: (v.float() if v.numel() > LARGE else v).numpy() for k, v in values.items()}
        return dataset(arrays, adapter.dims, adapter.coords, sampled=sampled)

    problem, free = adapter.problem, [*result.draws]
    chains, draws = next(iter(result.draws.values())).shape[:2]
    pointwise, replicated = [], []
    for done, (chain, draw) in enumerate(np.ndindex(chains, draws)):
        progress("Checking the draws", done, chains * draws)
        point = result.parameters | {site: v[chain, draw] for site, v in result.draws.items()}
        log_likelihood, checked = adapter.evaluate(point)
        pointwise.append({} if log_likelihood is None else {POINTWISE: log_likelihood})
        replicated.append(checked)
    drawn = _stacked(replicated, chains)
    realised = {k.removeprefix(REALISED): drawn.pop(k) for k in [*drawn] if k.startswith(REALISED)}
    derived = {SHARE: drawn.pop(SHARE)} if SHARE in adapter.dims and drawn else {}
    story = adapter.program if isinstance(adapter, ProgramAdapter) else problem.model
    priors = [site for site in free if site not in {each.site for each in problem.params()}]
    before = _prior_draws(problem, story, result.parameters, priors, min(draws, PRIOR_DRAWS))

    posterior = group(adapter.variables(result.draws) | derived).assign_attrs(
        inference_library="pgmm",
        inference_library_version=version("pgmm"),
        method=result.method,
        converged=int(result.converged),
        held=" ".join(site for site in result.parameters if site not in free),
        caveat=problem.caveat if problem.caveat and result.method != "gibbs" else "",
        concentrations=", ".join(
            f"{name} {value:.3g}" for name, value in getattr(problem, "concentrations", {}).items()
        ),
        **adapter.symmetries(free),
    )
    unnormalised = (
        f"{what} not normalised, so neither is its likelihood" for what in adapter.caveats
    )
    described = {"unit": adapter.unit, "caveat": next(unnormalised, ""), **adapter.comparable}
    elbo = {"elbo": torch.tensor(result.objectives)} if result.method == "svi" else {}
    groups = {
        "posterior": _named(aligned(posterior), adapter.names),
        "constant_data": group(adapter.fitted if derived else {}, sampled=False),
        "sample_stats": group(result.sample_stats),
        "log_likelihood": group(_stacked(pointwise, chains)).map(_untied).assign_attrs(described),
        "posterior_predictive": group(drawn),
        "discrepancy": dataset(
            {k: v.numpy() for k, v in realised.items()},
            dict.fromkeys(realised, ("of",)),
            {"of": ("data", "replicate")},
        ),
        "prior": group(adapter.variables(_stacked([{k: p[k] for k in priors} for p in before], 1))),
        "prior_predictive": group(_stacked([*map(adapter.simulate, before)], 1)),
        "observed_data": group(adapter.observed(), sampled=False),
        "optimisation": dataset(
            {k: v.numpy() for k, v in elbo.items()}, {"elbo": ["step"]}, {}, sampled=False
        ),
    }
    return {name: values for name, values in groups.items() if values.data_vars}


def _named(posterior: xr.Dataset, names: dict[str, list[str]]) -> xr.Dataset:
    own = {
        f"{axis}_name": (axis, storable(v)) for axis, v in names.items() if axis in posterior.dims
    }
    return posterior.assign_coords(own)


def _prior_draws(
    problem: Problem, story: Callable[[], None], fit: Parameters, sites: Sequence[str], count: int
) -> list[Parameters]:
    """Draws of these sites, with the others held."""
    held = {site: value for site, value in fit.items() if site not in sites}

    def draw() -> Parameters:
        if not problem.own_sites():
            return poutine.condition(sample_all, held)(problem.families)
        nodes = poutine.trace(poutine.condition(story, held)).get_trace().nodes
        return {site: nodes[site]["value"] for site in fit}  # type: ignore[misc]

    try:
        return [draw() for _ in range(count if sites else 0)]
    except (InputError, NotImplementedError, SINGULAR) as error:
        warnings.warn(f"there are no draws from the prior: {error}", PgmmWarning, stacklevel=5)
        return []


def _untied(values: xr.DataArray) -> xr.DataArray:
    """Add noise the size of rounding to any unit whose lowest values are tied.

    A unit's likelihood can be constant where groups are held. ArviZ 1.x then refuses the whole
    result, and 0.23 calls the unit unreliable.
    """
    flat = values.values.reshape(-1, values.shape[-1])
    least, tail = np.quantile(flat, [0, 0.1], axis=0)
    size = max(100 * np.finfo(flat.dtype).eps, 1e-10) * (1 + abs(least))
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (len(flat), 1)).astype(flat.dtype)
    noisy = flat + noise * (size * (tail - least < size)).astype(flat.dtype)
    return values.copy(data=noisy.reshape(values.shape))


def _stacked(draws: Sequence[Values], chains: int) -> Values:
    names = draws[0] if draws else ()
    return {
        name: torch.stack([d[name] for d in draws]).unflatten(0, (chains, -1)) for name in names
    }
