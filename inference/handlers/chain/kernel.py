"""The recursion of equation 22 and its adjoint, fused with the built-in geometries.

Only messages are stored, at candidates² for each edge. The candidates³ terms are made one slice
at a time: for an edge (b, c) and a candidate j of b, a row for each way of reaching j and a
column for each candidate k of c.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled, compiled_inner
from pgmm._runtime.vector_kernel import any_below, exp, filled, if_below, log, store
from pgmm.inference.handlers.chain.geometry_kernel import (
    BACKGROUND,
    CONDITIONAL,
    COS,
    LANES,
    NO_GEOMETRY,
    SIN,
    SIZE,
    UPRIGHT,
    X,
    Y,
    edge_frames,
    load,
    measure,
)
from pgmm.inference.handlers.chain.lattice import Graph
from pgmm.models.grammar.factors import IMPOSSIBLE

SUM, MAX, SAMPLE = range(3)
DEAD = -1e20  # anything lower counts as impossible
WIDEST_CUT = 700.0  # the exponential underflows beyond it


class Weights(NamedTuple):
    """A lattice's log weights, or their gradients. A table that is absent has no images."""

    prior: Array
    unary: Array
    weight: Array
    closing: Array
    form: Array
    edge_table: Array
    clique_table: Array


class Problem(NamedTuple):
    """What is fixed during a run. Terms below ``tolerance`` times their sum are dropped."""

    graph: Graph
    weights: Weights
    discs: Array
    kind: int
    attributes: Array
    guides: Array
    semiring: int
    uniform: Array
    tolerance: float


class Work(NamedTuple):
    """One thread's scratch space. Messages and flows are ``(edges, b, c)``."""

    messages: Array
    flows: Array
    frames: Array
    terms: Array
    origins: Array
    y: Array


@compiled_inner
def apart(terms: Any, discs: Array, other: Any, i: Any, node: int, k: int) -> Any:
    """The terms of a node's candidates from k on, but impossible where they overlap the other."""
    dx = load(discs, (node, 0, k)) - discs[other, 0, i]
    dy = load(discs, (node, 1, k)) - discs[other, 1, i]
    radii = load(discs, (node, 2, k)) + discs[other, 2, i]
    return if_below(dx * dx + dy * dy, radii * radii, IMPOSSIBLE, terms)


@compiled_inner
def fill_terms(problem: Problem, work: Work, image: int, edge: int, j: int) -> int:
    """Fill a slice of ``work.terms``, note each row's (clique, i), and return the row count."""
    graph, weights, kind = problem.graph, problem.weights, problem.kind
    terms, origins, messages, frames = work.terms, work.origins, work.messages, work.frames
    discs, at, y, q = problem.discs[image], problem.attributes[image], work.y, weights.form
    table, candidates = weights.clique_table, messages.shape[1]
    b, c = graph.edges[edge, 0], graph.edges[edge, 1]
    rows = 0
    for t in range(graph.first_clique[edge], graph.first_clique[edge + 1]):
        a, source, first = graph.cliques[t, 0], graph.source[t], rows
        for i in range(candidates if a >= 0 else 1):
            if (messages[source, i, j] if a >= 0 else weights.unary[image, b, j]) >= DEAD:
                origins[rows, 0], origins[rows, 1] = t, i
                rows += 1
        if a >= 0 and kind in (UPRIGHT, CONDITIONAL):
            # yᵀ Q y, written out for the entries of Q that these geometries use.
            qu, qv, qs = 2 * q[t, 0, 1], 2 * q[t, 0, 2], 2 * q[t, 0, 3]
            quu, qvv, qss = q[t, 1, 1], q[t, 2, 2], q[t, 3, 3]
            quv, qus, qvs = 2 * q[t, 1, 2], 2 * q[t, 1, 3], 2 * q[t, 2, 3]
            for k in range(0, candidates, LANES):
                dx, dy = load(at, (c, X, k)) - at[b, X, j], load(at, (c, Y, k)) - at[b, Y, j]
                size, c_cos, c_sin = (
                    load(at, (c, SIZE, k)),
                    load(at, (c, COS, k)),
                    load(at, (c, SIN, k)),
                )
                fixed = weights.weight[t] + q[t, 0, 0] - load(at, (c, BACKGROUND, k))
                of_cos = 2 * (q[t, 0, 6] * c_cos + q[t, 0, 7] * c_sin)
                of_sin = 2 * (q[t, 0, 6] * c_sin - q[t, 0, 7] * c_cos)
                for row in range(first, rows):
                    early: Any = np.uintp(origins[np.uintp(row), 1])
                    frame = frames[np.uintp(source), :, early, np.uintp(j)]
                    cos, sin, inverse, log_length = frame[0], frame[1], frame[2], frame[3]
                    u, v = (dx * cos + dy * sin) * inverse, (dy * cos - dx * sin) * inverse
                    s = size - log_length
                    term = (
                        (fixed + (messages[np.uintp(source), early, np.uintp(j)] - 2 * log_length))
                        + u * (qu + quu * u + quv * v + qus * s)
                        + (v * (qv + qvv * v + qvs * s) + s * (qs + qss * s))
                        + (of_cos * cos + of_sin * sin)
                    )
                    store(terms, (row, k), apart(term, discs, np.uintp(a), early, c, k))
        else:
            for row in range(first, rows):
                i = origins[row, 1]
                base = messages[source, i, j] if a >= 0 else weights.unary[image, b, j]
                for k in range(candidates):
                    total = base + weights.weight[t]
                    if kind != NO_GEOMETRY:
                        measure(kind, at, problem.guides, t, (a, b, c), (i, j, k), y)
                        for p in range(len(y)):
                            partial = q[t, p, p] * y[p]
                            for r in range(p):
                                partial += 2 * q[t, p, r] * y[r]
                            total += partial * y[p]
                    terms[row, k] = total
                for k in range(0, candidates if a >= 0 else 0, LANES):
                    store(terms, (row, k), apart(load(terms, (row, k)), discs, a, i, c, k))
    for row in range(rows if len(table) else 0):
        for k in range(candidates):
            terms[row, k] += table[image, origins[row, 0], origins[row, 1], j, k]
    return rows


@compiled_inner
def combine_lanes(terms: Array, rows: int, k: int, semiring: int, cut: float) -> Any:
    """Some columns' maxima, or their log sums without the terms more than ``cut`` below those."""
    best = filled(load(terms, (0, k)), IMPOSSIBLE)
    for row in range(rows):
        term = load(terms, (row, k))
        best = if_below(best, term, term, best)
    if semiring == MAX:
        return best
    total, least = filled(best, 0.0), if_below(best, DEAD, 0.0, best - cut)
    for row in range(rows):
        term = load(terms, (row, k))
        if any_below(least, term):
            total += if_below(least, term, exp(term - best), 0.0)
    return best + log(if_below(total, 1.0, 1.0, total))


@compiled_inner
def combine(terms: Array, rows: int, semiring: int, cut: float) -> float:
    """The same for a single column."""
    best = IMPOSSIBLE
    for row in range(rows):
        best = max(best, terms[row, 0])
    if semiring == MAX or best < DEAD:
        return best
    total = 0.0
    for row in range(rows):
        if terms[row, 0] - best > -cut:
            total += math.exp(terms[row, 0] - best)
    return best + math.log(total)


@compiled_inner
def share(terms: Array, rows: int, column: int, semiring: int, cut: float, uniform: float) -> None:
    """Replace a column by the gradient of its combination: a softmax, or a single one."""
    top = 0
    for row in range(rows):
        if terms[row, column] > terms[top, column]:
            top = row
    best, total = terms[top, column], 0.0
    for row in range(rows):
        gap = terms[row, column] - best
        terms[row, column] = math.exp(gap) if gap > -cut else 0.0
        total += terms[row, column]
    if semiring == SAMPLE:
        left = uniform * total
        for row in range(rows):
            left -= terms[row, column]
            if left < 0:
                top = row
                break
    for row in range(rows):
        terms[row, column] = terms[row, column] / total if semiring == SUM else row == top


@compiled_inner
def forward(problem: Problem, work: Work, image: int, edge: int) -> None:
    """Compute one edge's messages from those before it."""
    weights, discs, messages = problem.weights, problem.discs[image], work.messages
    b, c = problem.graph.edges[edge, 0], problem.graph.edges[edge, 1]
    cut, candidates = min(-math.log(problem.tolerance), WIDEST_CUT), messages.shape[1]
    for j in range(candidates):
        rows = fill_terms(problem, work, image, edge, j)
        for k in range(0, candidates, LANES):
            combined = combine_lanes(work.terms, rows, k, problem.semiring, cut)
            store(messages, (edge, j, k), apart(combined, discs, b, j, c, k))
        for k in range(candidates):
            messages[edge, j, k] += weights.unary[image, c, k]
            if len(weights.edge_table):
                messages[edge, j, k] += weights.edge_table[image, edge, j, k]
        messages[edge, j, candidates:] = IMPOSSIBLE
    if problem.kind in (UPRIGHT, CONDITIONAL):
        edge_frames(problem.kind, problem.attributes[image], b, c, work.frames[edge])


@compiled_inner
def backward(
    problem: Problem, work: Work, image: int, edge: int, scale: float, gradient: Weights
) -> None:
    """Pass one edge's posterior mass back to the edges before it, and add up the gradients."""
    graph, flows, terms, y, kind = problem.graph, work.flows, work.terms, work.y, problem.kind
    b, c = graph.edges[edge, 0], graph.edges[edge, 1]
    tolerance, at, moments = problem.tolerance, problem.attributes[image], gradient.form
    for j in range(flows.shape[1]):
        rows = -1
        for k in range(flows.shape[1]):
            flow = flows[edge, j, k]
            if flow <= tolerance:
                continue
            if rows < 0:
                rows = fill_terms(problem, work, image, edge, j)
            cut = math.log(flow / tolerance)
            share(terms, rows, k, problem.semiring, cut, problem.uniform[image, c])
            gradient.unary[image, c, k] += scale * flow
            if len(gradient.edge_table):
                gradient.edge_table[image, edge, j, k] += scale * flow
            for row in range(rows):
                if terms[row, k] == 0:
                    continue
                t, i = work.origins[row, 0], work.origins[row, 1]
                a, mass = graph.cliques[t, 0], scale * flow * terms[row, k]
                gradient.weight[t] += mass
                if a >= 0:
                    flows[graph.source[t], i, j] += flow * terms[row, k]
                else:
                    gradient.unary[image, b, j] += mass
                if len(gradient.clique_table):
                    gradient.clique_table[image, t, i, j, k] += mass
                if kind != NO_GEOMETRY:
                    measure(kind, at, problem.guides, t, (a, b, c), (i, j, k), y)
                    for p in range(len(y)):
                        for r in range(len(y)):
                            moments[t, p, r] += mass * y[p] * y[r]


@compiled
def run(
    problem: Problem,
    start: int,
    stop: int,
    totals: Array,
    by_branch: Array,
    upstream: Array,
    gradient: Weights,
) -> None:
    """Solve some images. Unless ``upstream`` is empty, add each one's gradient, scaled by it."""
    graph, weights, semiring = problem.graph, problem.weights, problem.semiring
    edges, candidates, branches = len(graph.edges), weights.unary.shape[2], by_branch.shape[1]
    widest = 1
    for edge in range(edges):
        widest = max(widest, graph.first_clique[edge + 1] - graph.first_clique[edge])
    padded = problem.discs.shape[3]
    work = Work(
        np.empty((edges, candidates, padded)),
        np.empty((edges, candidates, padded)),
        np.empty((edges, 4, candidates, padded)),
        np.zeros((widest * candidates, padded)),
        np.empty((widest * candidates, 2), np.int64),
        np.empty(weights.form.shape[1]),
    )
    area, cut = candidates * padded, -math.log(problem.tolerance)
    messages, ends = work.messages.reshape(-1, 1), work.flows.reshape(-1, 1)
    choice = np.empty((branches, 1))
    for image in range(start, stop):
        for branch in range(branches):
            first, last = graph.first_edge[branch], graph.first_edge[branch + 1]
            value = weights.prior[image, branch]
            if last > first and value > DEAD:
                for edge in range(first, last):
                    forward(problem, work, image, edge)
                    for state in range(edge * area, (edge + 1) * area, LANES):
                        store(ends, (state, 0), load(messages, (state, 0)) + weights.closing[edge])
                value += combine(ends[first * area :], (last - first) * area, semiring, cut)
            by_branch[image, branch] = choice[branch, 0] = max(value, IMPOSSIBLE)
        totals[image] = combine(choice, branches, semiring, cut)
        if not len(upstream) or totals[image] < DEAD:
            continue
        share(choice, branches, 0, semiring, cut, problem.uniform[image, -1])
        for branch in range(branches):
            first, last = graph.first_edge[branch], graph.first_edge[branch + 1]
            gradient.prior[image, branch] = upstream[image] * choice[branch, 0]
            if last == first or choice[branch, 0] == 0:
                continue
            draw = problem.uniform[image, -2]
            share(ends[first * area :], (last - first) * area, 0, semiring, cut, draw)
            for state in range(first * area, last * area):
                if ends[state, 0]:
                    ends[state, 0] *= choice[branch, 0]
                    gradient.closing[state // area] += upstream[image] * ends[state, 0]
            for edge in range(last - 1, first - 1, -1):
                backward(problem, work, image, edge, upstream[image], gradient)
