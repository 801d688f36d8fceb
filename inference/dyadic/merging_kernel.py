"""The entropies of many pairs of clusters."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled_inner
from pgmm._runtime.vector_kernel import filled, log, total
from pgmm.inference.handlers.collapse.kernel import LANES, load


@compiled_inner
def joint_entropies(counts: Array, own: Array, others: Array, out: Array) -> None:
    """out[i] = N log N - Σ n log n, for the positive n = own + counts[others[i]] of total N."""
    for i in range(len(others)):
        size = terms = 0.0
        for first in range(0, len(own), LANES**2):  # float32 would round a longer sum too much
            sizes = sums = filled(load(own, (0,)), 0)
            for k in range(first, min(first + LANES**2, len(own)), LANES):
                count = load(own, (k,)) + load(counts, (others[i], k))
                sizes, sums = sizes + count, sums + count * log(count)
            size, terms = size + total(sizes), terms + total(sums)
        out[i] = size * np.log(size) - terms
