"""Priors in a model file: Pyro's own distributions by name and arguments, and others by name."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.io.codec import flatten, unflatten
from pgmm.models.families.base import Parameters, is_within
from pgmm.models.families.priors import Prior, Priors, prior_for, resolve


def prior_names(priors: Priors) -> dict[str, str]:
    """The kind of each prior, for a summary."""
    return {
        name: type(_unwrapped(prior)).__name__ if isinstance(prior, Distribution) else "function"
        for name, prior in priors.items()
    }


def describe_priors(
    priors: Priors, parameters: Parameters
) -> tuple[dict[str, Any], dict[str, Array]]:
    """A header entry and arrays. A function is stored as what it gives for each of its sites."""
    given: dict[str, Distribution] = {}
    for site, value in parameters.items():
        if callable(prior := prior_for(site, priors)):
            given[site] = resolve(site, prior, value.shape)
    given |= {name: _unwrapped(p) for name, p in priors.items() if isinstance(p, Distribution)}
    header: dict[str, Any] = {}
    arrays: dict[str, Array] = {}
    for name, prior in given.items():
        kind, arguments = type(prior), _arguments(prior)
        if arguments is None:
            header[name] = {"own": f"{kind.__module__}.{kind.__qualname__}"}
        else:
            header[name] = {"class": kind.__name__, "arguments": [*arguments]}
            arrays |= flatten(f"priors.{name}", arguments)
    return header, arrays


def restore_priors(
    header: Mapping[str, Any], arrays: Mapping[str, Array], own: Priors | None
) -> dict[str, Prior]:
    """Rebuild them, taking from ``own`` those that the user wrote."""
    priors: dict[str, Prior] = {}
    if own and not any("own" in description for description in header.values()):
        raise InputError("it holds its priors already; leave out priors=")
    for name, description in header.items():
        if "own" not in description:
            stored = unflatten(f"priors.{name}", arrays)
            values = {key: stored[key] for key in description["arguments"]}
            priors[name] = _known(description["class"])(**values)
        elif given := [key for key in own or {} if is_within(name, key)]:
            assert own is not None
            priors[name] = prior = own[max(given, key=len)]
            expected = description["own"].rpartition(".")[2]
            if isinstance(prior, Distribution) and type(_unwrapped(prior)).__name__ != expected:
                message = f"the prior of {name!r} was a {expected}, and is given as {prior}"
                warnings.warn(message, PgmmWarning, stacklevel=2)
        else:
            raise InputError(
                f"its prior of {name!r} is a {description['own']}, and a model file holds no code; "
                f"give the same one in Python, by pgmm.load(path, priors={{{name!r}: ...}})"
            )
    return priors


def _unwrapped(prior: Distribution) -> Distribution:
    return (
        _unwrapped(prior.base_dist) if isinstance(prior, torch.distributions.Independent) else prior
    )


def _known(name: str) -> Any:
    kind = getattr(dist, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Distribution)):
        raise ValueError(f"{name!r} is not a distribution")
    return kind


def _arguments(prior: Distribution) -> dict[str, Tensor] | None:
    """The tensors that make this distribution again, or ``None`` if there are none such."""
    name = type(prior).__name__
    if type(prior) not in (getattr(dist, name, None), getattr(torch.distributions, name, None)):
        return None
    accepted = inspect.signature(type(prior)).parameters
    names = [key for key in accepted if key != "validate_args"]
    alternatives = [key for key in names if accepted[key].default is None]
    arguments = {key: getattr(prior, key, None) for key in names if key not in alternatives[1:]}
    if not all(
        isinstance(value, Tensor) and value.isfinite().all() for value in arguments.values()
    ):
        return None
    compact = {}
    for key, value in arguments.items():
        assert isinstance(value, Tensor)
        extra = len(prior.batch_shape)
        while extra and value.dim() and (value == value[0]).all():  # it then suits any size
            value, extra = value[0], extra - 1
        compact[key] = value
    try:
        again = _known(name)(**compact)
    except (RuntimeError, TypeError, ValueError):
        return None
    return compact if again.event_shape == prior.event_shape else None
