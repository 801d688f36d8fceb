"""A chain of your own on the DP kernel's fast path: find four evenly spaced points in a line."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyro
import torch

from pgmm.inference import ChainDP
from pgmm.models import protocol
from pgmm.models.lazy import LazyDistribution
from pgmm.models.protocol import IMPOSSIBLE, START, STOP

CLOSEST = 1e-6
MOVES = torch.tensor([[START, START, 0], [START, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, STOP]])


class Point(NamedTuple):
    x: Any
    y: Any
    node: Any


@dataclass(frozen=True, eq=False)
class Line(protocol.NodeChain):
    points: torch.Tensor  # pictures × points × 2

    def parts(self, image, row, feature):
        return Point(*self.points[image, feature].unbind(-1), row)

    def discs(self, parts):  # so that no point is taken twice in a triplet
        return parts.x, parts.y, torch.tensor(CLOSEST / 2).double()


# y is 1 and the change of step. This one definition runs in torch and in the kernel.
BEND = protocol.Formulas(
    Point,
    edge=lambda a, b: (b.x - a.x, b.y - a.y),
    opening=lambda edge, a, b: (1.0, 0.0, 0.0),
    triplet=lambda edge, a, b, c, guide: (1.0, c.x - b.x - edge[0], c.y - b.y - edge[1]),
)


class Straightness(protocol.QuadraticFactor):
    def clique(self, *parts):
        return parts[-1].node - 1

    def measure(self, *parts):
        return BEND(torch.empty(0), *parts)

    def measurement(self, parts):
        diagonal = torch.eye(3, dtype=torch.bool).expand(2, 3, 3)
        return protocol.Measurement(BEND, parts, torch.empty(3, 0), diagonal)


class OnLine(LazyDistribution):
    """The choice of point number ``t``, or else a factor on the latest points."""

    has_enumerate_support = True

    def __init__(self, line, t, states, factor=None):
        self.line, self.t, self.states, self.factor = line, t, tuple(states), factor
        super().__init__(line.count.shape)

    def structure(self, value):  # for ChainDP
        return protocol.ChainSite(self.line, torch.tensor(0), self.states, self.factor)

    def enumerate_support(self, expand=True):  # for stock Pyro, like log_prob
        return torch.arange(self.line.stop + 1)[:, None]

    def log_prob(self, value):
        line, states = self.line, self.states if self.factor else (*self.states, value)
        images, nodes = torch.arange(len(line.count)), torch.arange(self.t + 1)[-len(states) :]
        parts = [
            line.parts(images, n, line.split(s)[1]) for n, s in zip(nodes, states, strict=True)
        ]
        if self.factor:
            return self.factor(*parts)
        *earlier, new = parts
        allowed = (line.split(value)[0] == self.t) & (line.split(value)[1] < line.count)
        for old in earlier:
            allowed = allowed & (torch.hypot(old.x - new.x, old.y - new.y) >= CLOSEST)
        return (~allowed).double() * IMPOSSIBLE - math.log(line.width)


def program(points, spread):
    pictures, width, _ = points.shape
    line = Line((4,), MOVES, torch.zeros(5), torch.full((pictures,), width), width, points)
    gaussian = torch.stack([-(math.tau * spread**2).log(), *[-0.5 / spread**2] * 2]).diag()
    straightness = Straightness(torch.stack([0 * gaussian, gaussian, gaussian]))
    with pyro.plate("pictures", pictures):
        states = []
        for t in pyro.markov(range(4), history=2):
            step = OnLine(line, t, states[-2:])
            states.append(pyro.sample(f"point_{t}", step, infer={"enumerate": "parallel"}))
            if t >= 1:
                bend = OnLine(line, t, states[-3:], straightness)
                pyro.sample(f"bend_{t}", bend, obs=torch.zeros(()))


pyro.set_rng_seed(0)
points, spread = torch.rand(3, 8, 2).double(), torch.tensor(0.01).double()
points[:, :4] = points[:, :1] + 0.2 * torch.arange(4)[:, None]
posterior = ChainDP(candidates=None).posterior(program, points, spread)
found = torch.stack([*posterior.best().values()], 1) % 8
print("the points of each picture's line:", found.tolist())
