"""The built-in geometries' measurements, compiled. Tests hold them equal to the torch ones.

A feature is a column of ``attributes[node]``: x, y, log size, the cosine and sine of its
orientation, and the background's log density of its size.
"""

import math

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled_inner
from pgmm._runtime.vector_kernel import filled, if_below, loader, log, sqrt, store
from pgmm.models.grammar.geometry import SHORTEST

NO_GEOMETRY, UPRIGHT, CONDITIONAL, UPRIGHT_VECTOR, VECTOR = range(5)
X, Y, SIZE, COS, SIN, BACKGROUND = range(6)
FIRST_MISSING, MIDDLE_MISSING = 1, 2
LANES = 8  # the candidates of attributes, discs and scratch space are padded to a multiple

load = loader(LANES)


@compiled_inner
def polar(edge: complex) -> tuple[float, complex]:
    """An edge's floored length, and the edge divided by it."""
    length = max(math.sqrt(edge.real**2 + edge.imag**2), SHORTEST)
    return length, complex(edge.real / length, edge.imag / length)


@compiled_inner
def edge_frames(kind: int, attributes: Array, first: int, second: int, frames: Array) -> None:
    """Fill ``frames[:, i, j]`` with the axis, inverse length and log length of each edge i to j."""
    for i in range(frames.shape[1]):
        for j in range(0, frames.shape[2], LANES):
            dx = load(attributes, (second, X, j)) - attributes[first, X, i]
            dy = load(attributes, (second, Y, j)) - attributes[first, Y, i]
            length = sqrt(dx * dx + dy * dy)
            length = if_below(length, SHORTEST, SHORTEST, length)
            inverse = 1 / length
            store(frames, (0, i, j), dx * inverse if kind == CONDITIONAL else filled(dx, 1.0))
            store(frames, (1, i, j), dy * inverse if kind == CONDITIONAL else filled(dx, 0.0))
            store(frames, (2, i, j), inverse)
            store(frames, (3, i, j), log(length))


@compiled_inner
def measure(
    kind: int,
    attributes: Array,
    guides: Array,
    clique: int,
    nodes: tuple[int, int, int],
    candidates: tuple[int, int, int],
    y: Array,
) -> None:
    """Fill ``y`` for one choice of candidates. The first node is negative in an opening."""
    (a, b, c), (i, j, k) = nodes, candidates
    at_a = complex(attributes[a, X, i], attributes[a, Y, i])
    at_b = complex(attributes[b, X, j], attributes[b, Y, j])
    at_c = complex(attributes[c, X, k], attributes[c, Y, k])
    turn_a = complex(attributes[a, COS, i], attributes[a, SIN, i])
    turn_b = complex(attributes[b, COS, j], attributes[b, SIN, j])
    turn_c = complex(attributes[c, COS, k], attributes[c, SIN, k])
    y[0] = 1.0
    for entry in range(1, len(y)):
        y[entry] = 0.0

    if kind <= CONDITIONAL:
        length, direction = polar(at_c - at_b if a < 0 else at_b - at_a)
        log_length = math.log(length)
        if a < 0:
            bearing = direction * turn_b.conjugate() if kind == CONDITIONAL else direction
            turn = turn_c * turn_b.conjugate()
            y[1] = log_length - attributes[b, SIZE, j]
            y[2] = attributes[c, SIZE, k] - attributes[b, SIZE, j]
            y[4], y[5] = bearing.real, bearing.imag
        else:
            axis = direction.conjugate() if kind == CONDITIONAL else 1 + 0j
            place, turn = (at_c - at_b) * axis, turn_c * axis
            y[1], y[2] = place.real / length, place.imag / length
            y[3] = attributes[c, SIZE, k] - log_length
        y[6], y[7] = turn.real, turn.imag
        y[8] = -2 * log_length - attributes[c, BACKGROUND, k]
    elif a >= 0:
        edge = at_b - at_a
        at = at_a + edge * complex(guides[clique, 1], guides[clique, 2])
        direction = polar(edge)[1] if edge != 0 else 1 + 0j
        turn = direction * complex(guides[clique, 3], guides[clique, 4])
        if guides[clique, 0] == FIRST_MISSING:
            at_a, turn_a = at, turn
        elif guides[clique, 0] == MIDDLE_MISSING:
            at_a, turn_a, at_b, turn_b = at_b, turn_b, at, turn
        edges = polar(at_b - at_a), polar(at_c - at_b), polar(at_a - at_c)
        perimeter = edges[0][0] + edges[1][0] + edges[2][0]
        turns = turn_a, turn_b, turn_c
        for vertex in range(3):
            length, direction = edges[vertex]
            corner = -direction * edges[(vertex + 2) % 3][1].conjugate()
            if kind == VECTOR:
                relative = turns[vertex] * direction.conjugate()
                y[1 + vertex] = length / perimeter
                y[4 + 2 * vertex], y[5 + 2 * vertex] = relative.real, relative.imag
                y[10 + 2 * vertex], y[11 + 2 * vertex] = corner.real, abs(corner.imag)
            else:
                y[1 + vertex] = length
                y[4 + vertex] = math.atan2(turns[vertex].imag, turns[vertex].real)
                y[7 + vertex] = math.atan2(abs(corner.imag), corner.real if corner.real else 0.0)
