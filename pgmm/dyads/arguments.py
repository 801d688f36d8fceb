"""Checking an estimator's arguments, and turning them into a plan."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from pgmm._runtime.errors import InputError, whole_number
from pgmm.inference.dyadic.initialiser import Initialiser, Settings, Sizes
from pgmm.inference.dyadic.learning import Plan
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.choice import as_method
from pgmm.inference.methods.point import EM
from pgmm.models.dyadic.aspect import Aspects

MOST_CLASSES, MOST_FITS = 4096, 100_000


def make_plan(arguments: Mapping[str, Any], largest: Sizes) -> Plan:
    """``largest`` is the most classes that the table can fill, on each side that has any."""
    sizes = []
    for name, most in zip(("n_components", "y_components"), largest, strict=False):
        value = arguments["n_components"] if arguments[name] is None else arguments[name]
        size = None if _is_auto(value) else whole_number(name, value, 1, MOST_CLASSES)
        if size and size > most:
            side = "y classes" if name == "y_components" else "classes"
            raise InputError(
                f"{size} {side} are more than this table can fill; give at most {most}"
            )
        sizes.append(size)
    tolerance, restarts = arguments["tolerance"], arguments["restarts"]
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise InputError(f"tolerance must be a number from 0 up, not {tolerance!r}")
    method, priors = method_of(arguments["inference"]), arguments["priors"] or {}
    steps = whole_number("max_steps", arguments["max_steps"], 1)
    plain = isinstance(method, EM) and method == EM(
        max_steps=method.max_steps, tolerance=method.tolerance
    )
    if isinstance(method, EM) and plain:  # its limits are the estimator's, under other names
        steps = steps if method.max_steps is None else method.max_steps
        tolerance = tolerance if method.tolerance is None else method.tolerance
    return Plan(
        priors=priors,
        method=None if plain else method,
        sizes=tuple(sizes),
        given=given_settings(arguments),
        max_classes=whole_number("max_components", arguments["max_components"], 1, MOST_CLASSES),
        ensemble=whole_number("ensemble", arguments["ensemble"], 1, MOST_FITS),
        restarts=None if _is_auto(restarts) else whole_number("restarts", restarts, 1),
        max_steps=steps,
        tolerance=float(tolerance),
        seed=whole_number("seed", arguments["seed"], 0),
    )


def method_of(inference: Any) -> Method:
    """``"auto"`` is EM, which a sampled fit starts from too."""
    return as_method("em" if _is_auto(inference) else inference)


def why_not_sampled(arguments: Mapping[str, Any]) -> str | None:
    """What in an aspect model's arguments rules out a fit of ``LatentDirichlet``."""
    if not _is_auto(inference := arguments["inference"]) and as_method(inference).name != "gibbs":
        return f"the inference {as_method(inference).name}"
    if arguments["choose_by"] == "ranking":
        return "choosing by ranking"
    named = arguments["priors"] if isinstance(arguments["priors"], Mapping) else ()
    given = [*given_settings(arguments), *(f"a prior of {k}" for k in named if k in Aspects.sites)]
    return next(iter(given), None)


def seed_of(seed: Any, random_state: Any) -> Any:
    """scikit-learn's ``random_state`` takes the place of ``seed``, if it is given."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return seed if random_state is None else whole_number("random_state", random_state, 0)


def with_prediction_beta(
    arguments: Mapping[str, Any], initialiser: Initialiser
) -> Mapping[str, Any]:
    """P(a|x) already follows a ``beta`` that was given, so it is not softened again."""
    plain = arguments["prediction_beta"] is None and isinstance(arguments["beta"], Real)
    if plain and not initialiser.program_type.cluster_sites:
        return {**arguments, "prediction_beta": 1.0}
    return arguments


def given_settings(arguments: Mapping[str, Any]) -> Settings:
    """A further temperature or pseudo-count that is ``None`` follows ``beta`` or ``smoothing``."""
    given = {}
    for name, own in arguments.items():
        kind = name.rpartition("_")[2]
        if kind not in ("beta", "smoothing"):
            continue
        value = arguments[kind] if own is None else own
        if _is_auto(value):
            continue
        number = float(value) if isinstance(value, Real) else math.nan
        if not (1e-6 <= number <= 1 if kind == "beta" else 0 <= number <= 1e12):
            span = "above 0 and at most 1" if kind == "beta" else "from 0 up"
            raise InputError(f'{name} must be "auto" or a number {span}, not {value!r}')
        given[name] = number
    return given


def _is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")
