"""EM for the ownership layer's programs. Its E-steps run them under ``Collapse``."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from pyro import poutine
from sklearn.cluster import kmeans_plusplus
from torch import Tensor
from torch.nn.functional import normalize

from pgmm.inference.handlers.collapse.handler import ClassPosterior, Collapse
from pgmm.inference.loops import EMResult, em
from pgmm.inference.problem import EStep, validation
from pgmm.inference.sweep import Sweep
from pgmm.inference.updates import family_updates
from pgmm.models.families.base import Family, Parameters, is_within, prior_modes, sample_all
from pgmm.models.ownership.programs import Anatomy, Tokens, Vocabulary, divide_objects, own_tokens

AT_ONCE = 4096  # tokens


def token_posterior(
    program: Callable[..., None], parameters: Parameters, *arguments: Any
) -> ClassPosterior:
    """One run of either program."""
    with torch.no_grad(), poutine.block(), validation(False):
        return Collapse().posterior(poutine.condition(program, parameters), *arguments)


def first_words(looks: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Directions for EM to start from: k-means++, and a few steps of spherical k-means."""
    seed = int(torch.randint(2**31, (), generator=generator))
    some = looks[torch.randperm(max(len(looks), count), generator=generator)[:AT_ONCE] % len(looks)]
    words = torch.from_numpy(kmeans_plusplus(some.numpy(), count, random_state=seed)[0])
    for _ in range(4):
        nearest = (looks @ words.T).argmax(1)
        words = normalize((1e-6 * words).index_add(0, nearest, looks))
    return words


def fit_words(
    vocabulary: Vocabulary, tokens: Tokens, start: Parameters, owner: str, steps: int
) -> EMResult[None]:
    """Fit the words of the ``"category"`` or of the ``"background"``, and hold the others."""
    batches = [*map(Tokens, *(each.split(AT_ONCE) for each in tokens if each is not None))]
    free = [family for family in vocabulary.families if is_within(family.name, owner)]
    return _fit(own_tokens, vocabulary, batches, start, free, steps)


def fit_parts(anatomy: Anatomy, departures: Tensor, parts: Tensor, steps: int) -> EMResult[None]:
    """Fit ``divide_objects``, from some parts' directions."""
    return _fit(divide_objects, anatomy, [departures], {"part": parts}, anatomy.families, steps)


def _fit(
    program: Callable[..., None],
    model: Vocabulary | Anatomy,
    batches: Sequence[Any],
    start: Parameters,
    free: Sequence[Family],
    steps: int,
) -> EMResult[None]:
    """Probabilities that ``start`` lacks begin equal."""

    def e_step(parameters: Parameters) -> EStep[None]:
        priors = poutine.condition(partial(sample_all, free), parameters)
        with poutine.block(), validation(False):
            objective = float(poutine.trace(priors).get_trace().log_prob_sum())
        totals: dict[str, Tensor] = {}
        for batch in batches:
            posterior = token_posterior(program, parameters, model, batch)
            objective += float(posterior.log_likelihood)
            for name, sums in model.statistics(batch, *posterior.memberships.values()).items():
                totals[name] = totals.get(name, 0) + sums
        return EStep(objective, totals, None)

    start = {site: value.float() for site, value in prior_modes(model.families).items()} | start
    return em(Sweep(e_step, family_updates(free)), start, max_steps=steps, tolerance=0.0)
