"""Seeded small programs of several discrete sites in nested and crossed plates, with params.

The oracle lists every joint value of all their members, and never runs the program.
"""

import random
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.ops.indexing import Vindex
from torch.distributions import constraints

DIMS = {"a": -1, "b": -2}
ONE = torch.ones((), dtype=torch.float64)
# A table's prior, the same as a constraint, and the likelihood that is given an entry of it.
FAMILIES = {
    "class": (dist.Dirichlet(2 * ONE.expand(2)), constraints.simplex, dist.Categorical),
    "chance": (dist.Uniform(0 * ONE, ONE), constraints.unit_interval, dist.Bernoulli),
    "mean": (dist.Normal(0 * ONE, 2), constraints.real, lambda a: dist.Normal(a, 0.7)),
    "rate": (dist.Gamma(3 * ONE, 1), constraints.positive, dist.Poisson),
}


@dataclass(frozen=True, eq=False)
class Node:
    """A latent class of two values, or an observation. Its ``parents`` pick from its table."""

    name: str
    plates: str
    parents: list
    family: str
    is_param: bool
    table: torch.Tensor
    seen: torch.Tensor | None
    mask: torch.Tensor | None
    by_method: bool


@dataclass(frozen=True, eq=False)
class Graph:
    sizes: dict
    nodes: list

    @property
    def latents(self):
        return [node for node in self.nodes if node.seen is None]

    def shape(self, plates):
        return [self.sizes[each] if each in plates else 1 for each in "ba"]

    def point(self):
        return {f"{node.name}.table": node.table for node in self.nodes}

    def __call__(self):
        plates = {name: pyro.plate(name, size, dim=DIMS[name]) for name, size in self.sizes.items()}
        values, tables = {}, {}
        for node in self.nodes:
            (prior, constraint, _), site = FAMILIES[node.family], f"{node.name}.table"
            if node.is_param:
                tables[node] = pyro.param(site, node.table, constraint=constraint)
            else:
                count = len(node.parents)
                tables[node] = pyro.sample(site, prior.expand([2] * count).to_event(count))
        for node in self.nodes:
            index = [values[each] for each in node.parents] + [slice(None)] * (
                node.family == "class"
            )
            choice = FAMILIES[node.family][2](Vindex(tables[node])[(*index,)])
            with ExitStack() as stack:
                for name in node.plates:
                    stack.enter_context(plates[name])
                if node.by_method:
                    choice = choice.mask(node.mask)
                elif node.mask is not None:
                    stack.enter_context(poutine.mask(mask=node.mask))
                values[node] = pyro.sample(node.name, choice, obs=node.seen)

    def is_tractable(self):
        """Unless the sites in both plates join a class of one plate to a class of the other."""
        groups = []
        for node in (each for each in self.nodes if each.plates == "ab"):
            own = {node, *node.parents}
            touched = [g for g in groups if any(e.plates == "ab" for e in g & own)]
            groups = [g for g in groups if g not in touched] + [own.union(*touched)]
        return not any({"a", "b"} <= {each.plates for each in own} for own in groups)

    def brute_force(self, point):
        """Each class's ``(joint values, b, a)`` values, the log joint of each, and the priors'."""
        counts = [torch.Size(self.shape(node.plates)).numel() for node in self.latents]
        every = torch.tensor([*product((0, 1), repeat=sum(counts))]).split(counts, 1)
        pairs = zip(self.latents, every, strict=True)
        values = {node: own.reshape(-1, *self.shape(node.plates)) for node, own in pairs}
        logs, priors = torch.zeros(2 ** sum(counts)).double(), 0 * ONE
        for node in self.nodes:
            (prior, _, likelihood), table = FAMILIES[node.family], point[f"{node.name}.table"]
            priors = priors + (0 if node.is_param else prior.log_prob(table).sum())
            own = likelihood(table[(*(values[each] for each in node.parents),)])
            own = own.log_prob(values.get(node, node.seen))
            if node.seen is not None and node.mask is not None:
                own = own * node.mask
            logs = logs + own.expand(len(logs), *self.shape(node.plates)).sum((1, 2))
        return values, logs, priors


def random_graph(seed):
    draw, nodes, members = random.Random(seed), [], 0
    graph = Graph({name: draw.choice([1, 2, 2, 3]) for name in "ab"}, nodes)
    torch.manual_seed(seed)
    for number in range(draw.randint(3, 7)):
        plates = draw.choice(["", "a", "a", "b", "ab", "ab"] if number else ["", "a", "b"])
        shape = graph.shape(plates)[-1 if plates == "a" else 0 :] if plates else []
        size = torch.Size(shape).numel()
        latent = members + size <= 10 and draw.random() < 1 - 0.22 * number
        members += size * latent
        able = [each for each in graph.latents if {*each.plates} <= {*plates}]
        parents = draw.sample(able, min(len(able), draw.choice([1, 1, 2, 3])))
        family = "class" if latent else draw.choice([*FAMILIES])
        prior, _, likelihood = FAMILIES[family]
        seen = None if latent else likelihood(prior.sample(shape)).sample()
        mask = torch.rand(shape) < 0.7 if draw.random() < 0.35 else None
        by_method = mask is not None and not latent and draw.random() < 0.3
        own = draw.random() < 0.3, prior.sample([2] * len(parents)), seen, mask, by_method
        nodes.append(Node("zyxwvut"[number], plates, parents, family, *own))
    return graph
