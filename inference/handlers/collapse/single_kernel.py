"""Logarithms and powers in float32, by series that vectorise. Errors are about 1e-7 of the result.

On a table of moderate size the library's own take longer than the sums over the pairs do.
"""

import math
from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled

# For log2((1 + t) / (1 - t)) / t in t², and for 2^f in f, the highest power first.
LOG_SERIES = tuple(np.float32(2 / math.log(2) / n) for n in (9, 7, 5, 3, 1))
EXP_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
ROOT_HALF = np.float32(0.5**0.5).view(np.int32)
LEAST, MOST = np.float32(1e-37), np.float32(1e37)
BLOCK = 1024


@compiled
def _series(coefficients: Any, value: Any) -> Any:
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = total * value + coefficients[index]
    return total


@compiled
def _log2(value: Any) -> tuple[Any, Any]:
    """A whole number, and the rest, which is at most a half."""
    bits, one = np.float32(value).view(np.int32), np.float32(1)
    exponent = np.int32(np.int32(bits - ROOT_HALF) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    t = (mantissa - one) / (mantissa + one)
    return np.float32(exponent), t * _series(LOG_SERIES, t * t)


@compiled
def powers(values: Array, beta: Any, out: Array) -> None:
    """out = values^β, for 0 < β ≤ 1. Values beyond the usual range stay as they are."""
    for i in range(len(values)):
        exponent, fraction = _log2(values[i])
        whole = np.rint(beta * exponent)
        rest = beta * exponent - whole + beta * fraction
        carry = np.rint(rest)
        scale = np.int32(np.int32(whole + carry + np.float32(127)) << 23).view(np.float32)
        usual = values[i] > LEAST and values[i] < MOST
        out[i] = scale * _series(EXP_SERIES, rest - carry) if usual else values[i]


@compiled
def logs(values: Array, factor: Any, out: Array) -> None:
    """out = factor × log2(values), or NaN beyond the usual range."""
    for i in range(len(values)):
        exponent, fraction = _log2(values[i])
        usual = values[i] > LEAST and values[i] < MOST
        out[i] = factor * (exponent + fraction) if usual else np.float32(np.nan)


@compiled
def sum_of_logs(values: Array) -> float:
    """Σ log2(values), or NaN if one is beyond the usual range."""
    block, totals = np.empty(BLOCK, np.float32), np.zeros(BLOCK)
    for start in range(0, len(values), BLOCK):
        part = values[start : start + BLOCK]
        logs(part, np.float32(1), block)
        for i in range(len(part)):
            totals[i] += block[i]
    return float(totals.sum())
