"""A sparse table times a dense one."""

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled_inner
from pgmm._runtime.vector_kernel import loader, store

WIDE, NARROW = 64, 8  # values that are summed at once

_wide, _narrow = loader(WIDE), loader(NARROW)


@compiled_inner
def add_product(starts: Array, y: Array, count: Array, values: Array, out: Array) -> None:
    """out[x] += Σ_y n(x, y) values[y]."""
    width = values.shape[1]
    for row in range(len(out)):
        first, last = starts[row], starts[row + 1]
        for k in range(0, width - width % WIDE, WIDE):
            many = _wide(out, (row, k))
            for i in range(first, last):
                many += count[i] * _wide(values, (y[i], k))
            store(out, (row, k), many)
        for k in range(width - width % WIDE, width - width % NARROW, NARROW):
            few = _narrow(out, (row, k))
            for i in range(first, last):
                few += count[i] * _narrow(values, (y[i], k))
            store(out, (row, k), few)
        for k in range(width - width % NARROW, width):
            one = out[row, k]
            for i in range(first, last):
                one += count[i] * values[y[i], k]
            out[row, k] = one
