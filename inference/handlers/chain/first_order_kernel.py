"""The forward and backward passes of a first-order chain, compiled.

Messages are logarithms. Their sums are taken as products of scaled exponentials, and again in
logarithms wherever one of those is too small to trust.
"""

import math
from typing import NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled, compiled_inner

SUM, MAX, SAMPLE = 0, 1, 2
TRUSTED = 1e-200


class Steps(NamedTuple):
    """The log potentials of some chains of first order, as the kernel takes them.

    Attributes:
        unary: ``(chains, steps, states)`` log weights.
        pairs: ``(tables, new state, old state)`` log weights.
        top, scaled: their largest for each new state, and their exponentials over that.
        which: ``(chains, steps)``: the table that leads to each step.
    """

    unary: Array
    pairs: Array
    top: Array
    scaled: Array
    which: Array


@compiled_inner
def _scale(logs: Array, out: Array) -> float:
    top = logs[0]
    for each in logs:
        top = max(top, each)
    for state in range(len(logs)):
        out[state] = math.exp(logs[state] - top)
    return top  # type: ignore[no-any-return]


@compiled_inner
def _terms(
    steps: Steps, table: int, new: int, message: Array, scaled: Array, top: float, out: Array
) -> tuple[float, float]:
    """Each old state's weight on the way to a new one. It gives their sum, and their log unit."""
    total = 0.0
    for old in range(len(out)):
        out[old] = scaled[old] * steps.scaled[table, new, old]
        total += out[old]
    if total > TRUSTED:
        return total, top + steps.top[table, new]
    for old in range(len(out)):
        out[old] = message[old] + steps.pairs[table, new, old]
    unit, total = _scale(out, out), 0.0
    for each in out:
        total += each
    return total, unit


@compiled_inner
def _chosen(weights: Array, semiring: int, uniform: float) -> int:
    best, total = 0, 0.0
    for state in range(len(weights)):
        best, total = state if weights[state] > weights[best] else best, total + weights[state]
    left = uniform * total
    for state in range(len(weights) if semiring == SAMPLE else 0):
        left -= weights[state]
        if left < 0:
            return state
    return best


@compiled
def forward(steps: Steps, semiring: int, messages: Array) -> None:
    """The log weight of all paths to each state of each step, or of the best."""
    chains, length, states = steps.unary.shape
    scaled, terms = np.empty(states), np.empty(states)
    for chain in range(chains):
        messages[chain, 0] = steps.unary[chain, 0]
        for step in range(1, length):
            before, table = messages[chain, step - 1], steps.which[chain, step]
            top = _scale(before, scaled)
            for new in range(states):
                total, unit = _terms(steps, table, new, before, scaled, top, terms)
                total = terms.max() if semiring == MAX else total
                messages[chain, step, new] = math.log(total) + unit + steps.unary[chain, step, new]


@compiled
def backward(
    steps: Steps, semiring: int, messages: Array, uniform: Array, unary: Array, pairs: Array
) -> None:
    """Pass the gradient back from the last step of ``unary``, along all paths or along one."""
    chains, length, states = steps.unary.shape
    scaled, terms = np.empty(states), np.empty(states)
    for chain in range(chains):
        for step in range(length - 1, 0, -1):
            before, table = messages[chain, step - 1], steps.which[chain, step]
            top = _scale(before, scaled)
            for new in range(states):
                flow = unary[chain, step, new]
                if flow == 0:
                    continue
                total, _ = _terms(steps, table, new, before, scaled, top, terms)
                if semiring != SUM:
                    chosen = _chosen(terms, semiring, uniform[chain, step])
                    unary[chain, step - 1, chosen] += flow
                    pairs[table, new, chosen] += flow
                    continue
                for old in range(states):
                    share = terms[old] / total * flow
                    unary[chain, step - 1, old] += share
                    pairs[table, new, old] += share
