"""A linear layer in 16-bit integers, of which AVX2 multiplies twice as many at once as of floats.

Each row of the inputs and of the weights is scaled to the same length. So no entry overflows 16
bits, and by the Cauchy-Schwarz inequality no sum overflows 32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled_inner
from pgmm._runtime.vector_kernel import INDEX, Vector, intrinsic, loader, store

LENGTH = 32_000
ROWS, COLUMNS = 6, 16  # of a tile, whose sums take twelve of AVX2's sixteen registers

load = loader(COLUMNS)


class IntegerLinear:
    """``inputs @ weight.T + bias`` for arrays of float32, to between three and four digits."""

    def __init__(self, weight: Array, bias: Array) -> None:
        pairs, self.units = _rounded(weight, COLUMNS)
        self.panels = pairs.reshape(-1, COLUMNS, pairs.shape[1]).transpose(0, 2, 1).copy()
        self.shape, self.bias = weight.shape, np.pad(bias, (0, len(pairs) - len(bias)))

    def __call__(self, inputs: Array) -> Array:
        if inputs.shape[1] != self.shape[1]:  # the kernel checks no index
            raise ValueError(f"the layer takes {self.shape[1]} inputs, not {inputs.shape[1]}")
        pairs, units = _rounded(inputs, ROWS)
        outputs = np.empty((len(pairs), len(self.units)), np.float32)
        _multiply(pairs, units, self.panels, self.units, self.bias, outputs)
        return outputs[: len(inputs), : self.shape[0]]


def _rounded(values: Array, multiple: int) -> tuple[Array, Array]:
    """Pairs of integers, each as one of 32 bits, and each row's unit. Zeros fill up the rows."""
    rows, columns = values.shape
    whole = np.zeros((rows + -rows % multiple, columns + columns % 2), np.int16)
    units = np.zeros(len(whole), np.float32)
    units[:rows] = np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1e-15) / LENGTH
    _round(np.ascontiguousarray(values), units, whole)
    return whole.view(np.int32), units


@compiled_inner
def _round(values: Array, units: Array, whole: Array) -> None:
    for row in range(len(values)):
        factor = np.float32(1) / units[row]
        for column in range(values.shape[1]):
            whole[row, column] = np.int32(np.rint(values[row, column] * factor))


@compiled_inner
def _multiply(
    pairs: Array, units: Array, panels: Array, column_units: Array, bias: Array, outputs: Array
) -> None:
    for panel in range(len(panels)):
        column = panel * COLUMNS
        unit, offset = load(column_units, (column,)), load(bias, (column,))
        for row in range(0, len(pairs), ROWS):
            a = b = c = d = e = f = _zeros()
            for pair in range(pairs.shape[1]):
                weights = load(panels, (panel, pair, 0))
                a = _add_products(a, pairs[row, pair], weights)
                b = _add_products(b, pairs[row + 1, pair], weights)
                c = _add_products(c, pairs[row + 2, pair], weights)
                d = _add_products(d, pairs[row + 3, pair], weights)
                e = _add_products(e, pairs[row + 4, pair], weights)
                f = _add_products(f, pairs[row + 5, pair], weights)
            for at, sums in enumerate((a, b, c, d, e, f), row):
                store(outputs, (at, column), _floats(sums) * units[at] * unit + offset)


def _lanes(lane: Any, count: int = COLUMNS) -> Any:
    return ir.VectorType(lane, count)


@intrinsic
def _zeros(typing: Any) -> Any:
    return Vector(types.int32, COLUMNS)(), lambda *_: _lanes(INDEX)(None)


@intrinsic
def _floats(typing: Any, sums: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], _lanes(ir.FloatType()))

    return Vector(types.float32, COLUMNS)(sums), generate


@intrinsic
def _add_products(typing: Any, sums: Any, pair: Any, weights: Any) -> Any:
    """Add the pair's dot product with each lane's pair. On x86, LLVM makes that ``pmaddwd``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_lanes(INDEX)(None), values[1], INDEX(0))
        spread = builder.shuffle_vector(first, first, _lanes(INDEX)(None))
        halves, wide = _lanes(ir.IntType(16), 2 * COLUMNS), _lanes(INDEX, 2 * COLUMNS)
        factors = (builder.sext(builder.bitcast(v, halves), wide) for v in (spread, values[2]))
        products = builder.mul(*factors)
        even, odd = (
            builder.shuffle_vector(products, products, _lanes(INDEX)([*range(at, 2 * COLUMNS, 2)]))
            for at in (0, 1)
        )
        return builder.add(values[0], builder.add(even, odd))

    return sums(sums, pair, weights), generate
