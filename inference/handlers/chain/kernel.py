"""The recursion of equation 22 and its adjoint, fused with a quadratic factor's formulas.

Only messages are stored, at candidates² for each edge. The candidates³ terms are made one slice
at a time: for an edge (b, c) and a candidate j of b, a row for each way of reaching j and a
column for each candidate k of c.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import INNER, compiled, compiled_with_caller
from pgmm._runtime.vector_kernel import any_below, exp, filled, if_below, log, store
from pgmm.inference.handlers.chain.formula_kernel import (
    LANES,
    edge_of,
    guide_of,
    load,
    many_edges,
    many_matches,
    one_edge,
    one_match,
    opening_form,
    opening_value,
    opening_y,
    spread,
    triplet_form,
    triplet_value,
    triplet_y,
)
from pgmm.inference.handlers.chain.lattice import Graph
from pgmm.models.protocol import IMPOSSIBLE

SUM, MAX, SAMPLE = range(3)
DEAD = -1e20  # anything lower counts as impossible
WIDEST_CUT = 700.0  # the exponential underflows beyond it


class LogWeights(NamedTuple):
    """A lattice's log weights, or their gradients. A table that is absent has no images."""

    prior: Array
    unary: Array
    weight: Array
    closing: Array
    form: Array
    edge_table: Array
    clique_table: Array


class Inputs(NamedTuple):
    """What is fixed during a run. Terms below ``tolerance`` times their sum are dropped.

    A path ends where it lies more than ``beam`` below the best one that reaches the same node.
    ``tag`` names the formulas. Unless it ``measures``, they are empty, and Q gets no gradient.
    That gradient is symmetric, and only its lower triangle is filled.
    """

    graph: Graph
    weights: LogWeights
    discs: Array
    tag: Array
    edge_size: int
    measures: bool
    attributes: Array
    guides: Array
    semiring: int
    uniform: Array
    tolerance: float
    beam: float


class Work(NamedTuple):
    """One thread's scratch space. Messages and flows are ``(edges, b, c)``.

    ``frames`` holds what the formulas keep of each edge, ``(edges, entries, b, c)``.
    ``floors`` holds the least message that goes on from each node. ``finals`` and ``ends`` are
    the messages and the flows again, as one column each, and ``choice`` has the branches' totals.
    """

    messages: Array
    flows: Array
    frames: Array
    floors: Array
    terms: Array
    origins: Array
    y: Array
    finals: Array
    ends: Array
    choice: Array

    @classmethod
    def of(cls, inputs: Inputs) -> "Work":
        """Space for these inputs. It is made here, since numba is slow to compile that."""
        graph, (_, nodes, candidates) = inputs.graph, inputs.weights.unary.shape
        edges, padded = len(graph.edges), inputs.discs.shape[3]
        rows = np.diff(graph.first_clique).max(initial=1) * candidates
        messages, flows = np.empty((2, edges, candidates, padded))
        return cls(
            messages=messages,
            flows=flows,
            frames=np.empty((edges, inputs.edge_size, candidates, padded)),
            floors=np.empty(nodes),
            terms=np.zeros((rows, padded)),
            origins=np.empty((rows, 2), np.int64),
            y=np.empty((inputs.weights.form.shape[1], LANES)),
            finals=messages.reshape(-1, 1),
            ends=flows.reshape(-1, 1),
            choice=np.empty((inputs.weights.prior.shape[1], 1)),
        )


@compiled_with_caller
def apart(terms: Any, discs: Array, other: Any, i: Any, node: int, k: int) -> Any:
    """The terms of a node's candidates from k on, but impossible where they overlap the other."""
    dx = load(discs, (node, 0, k)) - discs[other, 0, i]
    dy = load(discs, (node, 1, k)) - discs[other, 1, i]
    radii = load(discs, (node, 2, k)) + discs[other, 2, i]
    return if_below(dx * dx + dy * dy, radii * radii, IMPOSSIBLE, terms)


@compiled_with_caller
def fill_terms(inputs: Inputs, work: Work, image: int, edge: int, j: int) -> int:
    """Fill a slice of ``work.terms``, note each row's (clique, i), and return the row count."""
    graph, weights, tag = inputs.graph, inputs.weights, inputs.tag
    terms, origins, messages, frames = work.terms, work.origins, work.messages, work.frames
    discs, at = inputs.discs[image], inputs.attributes[image]
    table, candidates = weights.clique_table, messages.shape[1]
    b, c = graph.edges[edge, 0], graph.edges[edge, 1]
    rows, second, floor = 0, one_match(tag, at, b, j), work.floors[b]
    for t in range(graph.first_clique[edge], graph.first_clique[edge + 1]):
        a, source, first_row = graph.cliques[t, 0], graph.source[t], rows
        for i in range(candidates if a >= 0 else 1):
            origins[np.uintp(rows), 0], origins[np.uintp(rows), 1] = t, i
            if a >= 0:
                rows += messages[np.uintp(source), np.uintp(i), np.uintp(j)] >= floor
            else:
                rows += weights.unary[image, b, j] >= DEAD
        if rows == first_row:
            continue
        if a < 0:
            base = spread(weights.unary[image, b, j] + weights.weight[t])
            for k in range(0, candidates, LANES):
                pair = many_edges(tag, frames, edge, j, k)
                y = opening_y(tag, pair, second, many_matches(tag, at, c, k))
                term = opening_value(tag, base, opening_form(tag, weights.form, t), y)
                store(terms, (first_row, k), term)
            continue
        q, guide = triplet_form(tag, weights.form, t), guide_of(tag, inputs.guides, t)
        weight, node, read = weights.weight[t], np.uintp(a), np.uintp(source)  # never negative
        for k in range(0, candidates, LANES):
            third = many_matches(tag, at, c, k)
            for row in range(first_row, rows):
                early: Any = np.uintp(origins[np.uintp(row), 1])
                pair = one_edge(tag, frames, read, early, np.uintp(j))
                y = triplet_y(tag, pair, one_match(tag, at, node, early), second, third, guide)
                term = triplet_value(tag, spread(messages[read, early, np.uintp(j)] + weight), q, y)
                store(terms, (row, k), apart(term, discs, node, early, c, k))
    for row in range(rows if len(table) else 0):
        for k in range(candidates):
            terms[row, k] += table[image, origins[row, 0], origins[row, 1], j, k]
    return rows


@compiled_with_caller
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


@compiled_with_caller
def combine(terms: Array, rows: int, semiring: int, cut: float) -> float:
    """Reduce a single column of terms by the semiring."""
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


@compiled_with_caller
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


@compiled_with_caller
def forward(inputs: Inputs, work: Work, image: int, edge: int) -> None:
    """Compute one edge's messages from those before it."""
    weights, discs, messages = inputs.weights, inputs.discs[image], work.messages
    b, c = inputs.graph.edges[edge, 0], inputs.graph.edges[edge, 1]
    cut, candidates = min(-math.log(inputs.tolerance), WIDEST_CUT), messages.shape[1]
    tag, at = inputs.tag, inputs.attributes[image]
    best = IMPOSSIBLE
    for j in range(candidates):
        if weights.unary[image, b, j] < DEAD:
            messages[edge, j] = IMPOSSIBLE
            continue
        for k in range(0, candidates, LANES):
            pair = edge_of(tag, one_match(tag, at, b, j), many_matches(tag, at, c, k))
            for entry, values in enumerate(pair):
                store(work.frames, (edge, entry, j, k), values)
        rows = fill_terms(inputs, work, image, edge, j)
        for k in range(0, candidates, LANES):
            combined = combine_lanes(work.terms, rows, k, inputs.semiring, cut)
            store(messages, (edge, j, k), apart(combined, discs, b, j, c, k))
        for k in range(candidates):
            messages[edge, j, k] += weights.unary[image, c, k]
            if len(weights.edge_table):
                messages[edge, j, k] += weights.edge_table[image, edge, j, k]
            best = max(best, messages[edge, j, k])
        messages[edge, j, candidates:] = IMPOSSIBLE
    work.floors[c] = max(work.floors[c], best - inputs.beam)


@compiled_with_caller
def measure(
    inputs: Inputs, work: Work, image: int, edge: int, t: int, candidates: tuple[int, int, int]
) -> None:
    """Fill ``work.y`` for one choice of candidates in the clique t."""
    graph, tag, at, (i, j, k) = inputs.graph, inputs.tag, inputs.attributes[image], candidates
    a, b, c = graph.cliques[t, 0], graph.cliques[t, 1], graph.cliques[t, 2]
    second, third = one_match(tag, at, b, j), one_match(tag, at, c, k)
    if a < 0:
        y = opening_y(tag, one_edge(tag, work.frames, edge, j, k), second, third)
    else:
        pair, guide = (
            one_edge(tag, work.frames, graph.source[t], i, j),
            guide_of(tag, inputs.guides, t),
        )
        y = triplet_y(tag, pair, one_match(tag, at, a, i), second, third, guide)
    for entry, values in enumerate(y):
        store(work.y, (entry, 0), values)


@compiled_with_caller
def backward(
    inputs: Inputs, work: Work, image: int, edge: int, scale: float, gradient: LogWeights
) -> None:
    """Pass one edge's posterior mass back to the edges before it, and add up the gradients."""
    graph, flows, terms, y = inputs.graph, work.flows, work.terms, work.y
    b, c = graph.edges[edge, 0], graph.edges[edge, 1]
    tolerance, moments = inputs.tolerance, gradient.form
    for j in range(flows.shape[1]):
        rows = -1
        for k in range(flows.shape[1]):
            flow = flows[edge, j, k]
            if flow <= tolerance:
                continue
            if rows < 0:
                rows = fill_terms(inputs, work, image, edge, j)
            cut = math.log(flow / tolerance)
            share(terms, rows, k, inputs.semiring, cut, inputs.uniform[image, c])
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
                if inputs.measures:
                    measure(inputs, work, image, edge, t, (i, j, k))
                    for p in range(np.uintp(len(y))):
                        weighted, sums = mass * y[p, 0], moments[np.uintp(t), p]
                        for r in range(p + np.uintp(1) if weighted else np.uintp(0)):
                            sums[r] += weighted * y[r, 0]


def run(
    inputs: Inputs,
    work: Work,
    start: int,
    stop: int,
    totals: Array,
    by_branch: Array,
    upstream: Array,
    gradient: LogWeights,
) -> None:
    """Solve some images. Unless ``upstream`` is empty, add each one's gradient, scaled by it."""
    graph, weights, semiring = inputs.graph, inputs.weights, inputs.semiring
    messages, ends, choice, branches = work.finals, work.ends, work.choice, len(work.choice)
    area, cut = work.flows.shape[1] * work.flows.shape[2], -math.log(inputs.tolerance)
    column: Any = np.intp(0)  # a literal would have ``share`` compiled twice
    for image in range(start, stop):
        work.floors[:] = DEAD
        for branch in range(branches):
            first, last = graph.first_edge[branch], graph.first_edge[branch + 1]
            value = weights.prior[image, branch]
            if last > first and value > DEAD:
                for edge in range(first, last):
                    forward(inputs, work, image, edge)
                    for state in range(edge * area, (edge + 1) * area, LANES):
                        store(ends, (state, 0), load(messages, (state, 0)) + weights.closing[edge])
                value += combine(ends[first * area :], (last - first) * area, semiring, cut)
            by_branch[image, branch] = choice[branch, 0] = max(value, IMPOSSIBLE)
        totals[image] = combine(choice, branches, semiring, cut)
        if not len(upstream) or totals[image] < DEAD:
            continue
        share(choice, branches, column, semiring, cut, inputs.uniform[image, -1])
        for branch in range(branches):
            first, last = graph.first_edge[branch], graph.first_edge[branch + 1]
            gradient.prior[image, branch] = upstream[image] * choice[branch, 0]
            if last == first or choice[branch, 0] == 0:
                continue
            draw = inputs.uniform[image, -2]
            share(ends[first * area :], (last - first) * area, column, semiring, cut, draw)
            for state in range(first * area, last * area):
                if ends[state, 0]:
                    ends[state, 0] *= choice[branch, 0]
                    gradient.closing[state // area] += upstream[image] * ends[state, 0]
            for edge in range(last - 1, first - 1, -1):
                backward(inputs, work, image, edge, upstream[image], gradient)


@cache
def run_for(variant: str | None) -> Callable[..., None]:
    """``run``, compiled and cached for the formulas of this variant."""
    return compiled(run, variant, INNER)
