"""The grammar's likelihood by listing every parse, written from the story in docs/model.md.

It shares no arithmetic with the package, and takes from it only the order of the parameters' rows.
"""

import cmath
import itertools
import math
from functools import cache

import torch
from torch.distributions import VonMises

from pgmm.models.grammar.triplet_vector import TripletVectorGeometry


def pattern_log_prob(pattern, observed, geometry):
    """Node by node: a free coin, unless a limit forces the node to be observed."""
    paper = isinstance(geometry, TripletVectorGeometry)
    total = torch.zeros((), dtype=torch.float64)
    for node, seen in enumerate(pattern):
        past = pattern[:node]
        if paper:
            forced = not all(past[-2:])
        else:
            forced = node >= geometry.max_skip and not any(past[node - geometry.max_skip :])
        forced = forced or sum(past) + len(pattern) - node <= 2
        if forced and not seen:
            return None
        if not forced:
            total = total + observed[node, 0 if seen else 1].log()
    return total


def gaussian(parameters, name, row, values):
    precision = parameters[f"{name}.precision"][row]
    error = torch.tensor(values, dtype=torch.float64) - parameters[f"{name}.mean"][row]
    return ((precision / math.tau).logdet() - error @ precision @ error) / 2


def von_mises(parameters, name, row, angle):
    x, y = parameters[name][row]
    concentration = torch.hypot(x, y)
    density = VonMises(torch.atan2(y, x), concentration)
    value = density.log_prob(torch.tensor(angle, dtype=torch.float64))
    # torch's own log I0 is a polynomial good to 1e-7, so its normaliser is replaced.
    peak = density.log_prob(density.loc)
    return value - peak - (math.tau * torch.special.i0e(concentration)).log()


def conditional_term(grammar, parameters, rows, features):
    """The last feature's log density given the one or two before it, over the background's."""
    turning = grammar.components.geometry.rotation_invariant
    angled = grammar.components.geometry.angled
    cliques = [tuple(clique) for clique in grammar.chains.cliques.tolist()]
    clique = (-1, *rows)[-3:]
    row = [other for other in cliques if (other[0] < 0) == (clique[0] < 0)].index(clique)
    (z1, size1, angle1), (z2, size2, angle2) = features[-2:]
    if len(rows) == 2:
        unit, axis = abs(z2 - z1), angle1 * turning
        total = gaussian(parameters, "opening", row, [math.log(unit) - size1, size2 - size1])
        if turning and not angled:
            total = total - math.log(math.tau)
        else:
            total = total + von_mises(parameters, "bearing", row, cmath.phase(z2 - z1) - axis)
    else:
        unit, axis = cmath.polar(z1 - features[0][0])
        axis *= turning
        place = (z2 - z1) / cmath.rect(unit, axis)
        values = [place.real, place.imag, size2 - math.log(unit)]
        total = gaussian(parameters, "triplet", row, values)
    if turning and angled:
        total = total + von_mises(parameters, "orientation", cliques.index(clique), angle2 - axis)
        total = total + math.log(math.tau)
    size_background = -((size2 + 3) ** 2) * 2 + math.log(2 / math.sqrt(math.tau))
    return total - 2 * math.log(unit) - size_background


def triplet_vector(points, invariant):
    z, theta = zip(*points, strict=True)
    sides = [abs(z[(v + 1) % 3] - z[v]) for v in range(3)]
    corners = [abs(cmath.phase((z[(v + 1) % 3] - z[v]) / (z[v - 1] - z[v]))) for v in range(3)]
    if not invariant:
        return [*sides, *(math.remainder(angle, math.tau) for angle in theta), *corners]
    alphas = [theta[v] - cmath.phase(z[(v + 1) % 3] - z[v]) for v in range(3)]
    circular = [f(angle) for angle in alphas + corners for f in (math.cos, math.sin)]
    return [side / sum(sides) for side in sides] + circular


def vector_term(grammar, parameters, rows, features):
    if len(rows) == 2:
        return 0.0
    where = torch.cat([template.position for template in grammar.templates]).tolist()
    turns = torch.cat([template.angle for template in grammar.templates]).tolist()
    points = {row: (z, angle) for row, (z, _, angle) in zip(rows, features, strict=True)}
    a, b, c = rows
    move = (features[1][0] - features[0][0]) / (where[b] - where[a])
    for row in (c - 2, c - 1):
        imputed = features[0][0] + move * (where[row] - where[a]), turns[row] + cmath.phase(move)
        points.setdefault(row, imputed)
    invariant = grammar.components.geometry.rotation_invariant
    vector = triplet_vector([points[row] for row in (c - 2, c - 1, c)], invariant)
    row = c - 2 * (int(grammar.chains.aspect_of[c]) + 1)
    y = torch.tensor([1, *vector], dtype=torch.float64)
    background = y @ grammar.shape.fixed_form[-1] @ y
    return gaussian(parameters, "triplet", row, vector) + background


def parses(grammar, parameters, scenes, image, extra=None):
    """Every parse of an image, as {(aspect, feature of each node or -1): log weight}.

    ``extra(nodes, features)`` is added to each, with features as (position, log size, angle).
    """
    geometry, count = grammar.components.geometry, int(scenes.count[image])
    term = vector_term if isinstance(geometry, TripletVectorGeometry) else conditional_term
    columns = scenes.position, scenes.log_size, scenes.angle
    features = list(zip(*(column[image].tolist() for column in columns), strict=True))
    log_prior = parameters["aspect_probability"].log()
    log_prior = log_prior - log_prior.logsumexp(0)

    def crowded(chosen):
        return any(
            abs(z - w) < geometry.clearance * (math.exp(r) + math.exp(s))
            for (z, r, _), (w, s, _) in itertools.combinations([features[f] for f in chosen], 2)
        )

    @cache
    def step(rows, chosen):
        if len(rows) > 1:
            shape = term(grammar, parameters, rows, [features[f] for f in chosen])
            return step(rows[-1:], chosen[-1:]) + shape
        look = scenes.appearance[image, chosen[0]].tolist()
        total = gaussian(parameters, "appearance", rows[0], look)
        total = total + sum(x * x + math.log(math.tau) for x in look) / 2
        return total - parameters["clutter_rate"].log()

    found, first = {(len(grammar.templates), ()): log_prior[-1]}, 0
    for aspect, size in enumerate(map(len, grammar.templates)):
        for pattern in itertools.product((True, False), repeat=size):
            prior = pattern_log_prob(pattern, parameters["observed_probability"][first:], geometry)
            if prior is None:
                continue
            nodes = [node for node in range(size) if pattern[node]]
            rows = tuple(first + node for node in nodes)
            for chosen in itertools.product(range(count), repeat=len(nodes)):
                windows = [slice(max(end - 2, 0), end + 1) for end in range(len(nodes))]
                if any(crowded(chosen[w]) for w in windows):
                    continue
                total = log_prior[aspect] + prior + sum(step(rows[w], chosen[w]) for w in windows)
                if extra:
                    total = total + extra(nodes, [features[f] for f in chosen])
                matched = dict(zip(nodes, chosen, strict=True))
                found[aspect, tuple(matched.get(node, -1) for node in range(size))] = total
        first += size
    return found
