"""Seeded small programs with plates, masks, scales, broadcasting and events, and their brute force.

The oracle runs the program in stock Pyro once for each joint value of its discrete sites.
"""

import random
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch.distributions import transform_to

from pgmm.inference import all_steps

ONE = torch.ones((), dtype=torch.float64)
SIDE = 2  # of a multivariate event, as large as a plate or the classes may be
TILT = torch.tensor([[2.0, 0.8], [0.8, 1.0]]).double()

# A prior, and a likelihood that is given one of its elements.
FAMILIES = {
    "mean": (dist.Normal(ONE, 2), lambda a: dist.Normal(a, 0.8)),
    "scale": (dist.Gamma(3 * ONE, 2), lambda a: dist.Normal(0.5 * ONE, a)),
    "variance": (dist.InverseGamma(3 * ONE, 2), lambda a: dist.Normal(0.5 * ONE, a.sqrt())),
    "poisson": (dist.Gamma(3 * ONE, 1), dist.Poisson),
    "exponential": (dist.LogNormal(0 * ONE, 1), dist.Exponential),
    "gamma": (dist.Gamma(3 * ONE, 2), lambda a: dist.Gamma(2 * ONE, a)),
    "bernoulli": (dist.Beta(2 * ONE, 3), dist.Bernoulli),
    "binomial": (dist.Beta(2 * ONE, 3), lambda a: dist.Binomial(4 * ONE, a)),
    "angle": (dist.VonMises(0 * ONE, 1.0), lambda a: dist.VonMises(a, 2 * ONE)),
    "heavy": (dist.Normal(ONE, 2), lambda a: dist.StudentT(4 * ONE, a, ONE)),
    "categorical": (dist.Dirichlet(2 * ONE.expand(3)), dist.Categorical),
    "multinomial": (dist.Dirichlet(2 * ONE.expand(3)), lambda a: dist.Multinomial(5, a)),
    "vector": (
        dist.MultivariateNormal(ONE.expand(SIDE), TILT),
        lambda a: dist.MultivariateNormal(a, TILT),
    ),
    "matrix": (
        dist.Wishart(6 * ONE, TILT / 6),
        lambda a: dist.MultivariateNormal(ONE.expand(SIDE), precision_matrix=a),
    ),
}


@dataclass(frozen=True)
class Observation:
    """One observed site of each step, with a latent site of its own."""

    name: str
    family: str
    by_class: bool  # whether the class picks the element
    event: int  # the length of a further event axis, or 0
    spread: str  # what varies along that axis
    by_row: bool  # whether the rows have values of their own
    mask: str | None
    scale: str | None
    prior: str | None
    place: str


@dataclass(eq=False)
class Program:
    """Call it to run it. ``steps`` is 0 without a class, and 1 for a mixture."""

    seed: int
    steps: int
    order: int
    loop: str
    classes: int
    switch: bool
    plate: str | None
    rows: int
    around: str | None
    observations: list[Observation]
    _data: dict = field(default_factory=dict, repr=False)

    @property
    def discrete(self):
        return ["switch"] * self.switch + [f"z_{t}" for t in range(self.steps)]

    def constant(self, name, make):
        """The same tensor at every run."""
        if name not in self._data:
            with torch.random.fork_rng():
                torch.manual_seed(random.Random(f"{self.seed} {name}").getrandbits(31))
                self._data[name] = make()
        return self._data[name]

    def by_row(self, name, kind):
        shape = (self.rows,) if self.plate else ()
        draw = self.constant(name, lambda: torch.rand(shape, dtype=torch.float64))
        return draw < 0.6 if kind == "mask" else 0.5 + 2 * draw

    def __call__(self):
        states = self.classes
        moves = pyro.sample("moves", dist.Dirichlet(2 * ONE.expand(states, states)).to_event(1))
        own = {each.name: self._parameter(each) for each in self.observations}
        with ExitStack() as stack:
            if self.plate:
                stack.enter_context(pyro.plate(self.plate, self.rows, dim=-1))
            if self.around:
                stack.enter_context(self._effect("around", *self.around.split(), None, None))
            infer, z, before, shift = {"enumerate": "parallel"}, 0, 0, 0
            if self.switch:
                shift = pyro.sample("switch", dist.Categorical(moves[0]), infer=infer)
            for t in self._loop():
                if self.steps:
                    row = (z + shift + before * (self.order - 1)) % states
                    before, z = z, pyro.sample(f"z_{t}", dist.Categorical(moves[row]), infer=infer)
                for each in self.observations:
                    if each.place != "outside":
                        self._observe(each, own[each.name], t, z, before)
        for each in self.observations:
            if each.place == "outside":
                self._observe(each, own[each.name], 0, 0, 0)

    def _loop(self):
        if self.steps <= 1:
            return [0]
        if self.loop == "all_steps":
            return all_steps(self.steps)
        return pyro.markov(range(self.steps), history=self.order)

    def _effect(self, name, kind, how, z, before):
        if how in ("state", "earlier"):
            state = torch.as_tensor(z if how == "state" else before)
            amount = state != 1 if kind == "mask" else 1.0 + state
        elif how == "rows":
            amount = self.by_row(f"{name} {kind}", kind)
        else:
            amount = {"off": False, "on": True, "number": 2.5}[how]
        return poutine.mask(mask=amount) if kind == "mask" else poutine.scale(scale=amount)

    def _parameter(self, each):
        shape = [self.classes] + [each.event] * (each.spread in ("both", "parameter"))
        prior = FAMILIES[each.family][0].expand(shape).to_event(len(shape))
        with ExitStack() as stack:
            if each.prior:
                stack.enter_context(self._effect("", *each.prior.split(), None, None))
            return pyro.sample(each.name, prior)

    def _observe(self, each, site, t, z, before):
        prior, likelihood = FAMILIES[each.family]
        picked = site[z if each.by_class else 0]
        if each.event and each.spread not in ("both", "parameter"):
            picked = picked.unsqueeze(-1 - prior.event_dim)
        distribution = likelihood(picked)
        if each.event:
            shape = (*distribution.batch_shape[:-1], each.event)
            distribution = distribution.expand(shape).to_event(1)
        with ExitStack() as stack:
            if each.place == "nested":
                stack.enter_context(pyro.plate(f"{each.name} inner {t}", 2, dim=-2))
            masks = (each.mask or "").split()
            if masks[:1] == ["method"]:
                distribution = distribution.mask(
                    self._effect(each.name, "mask", masks.pop(), z, 0).mask
                )
                masks.clear()
            for how in masks:
                stack.enter_context(self._effect(each.name, "mask", how, z, before))
            if each.scale:
                stack.enter_context(self._effect(each.name, "scale", each.scale, z, before))
            pyro.sample(f"{each.name}_seen_{t}", distribution, obs=self._values(each, t))

    def _values(self, each, t):
        prior, likelihood = FAMILIES[each.family]
        rows = self.rows if each.by_row and self.plate and each.place != "outside" else 1
        event = [each.event if each.spread in ("both", "value") else 1] * bool(each.event)
        shape = max(self.steps, 1), rows, *event
        values = self.constant(each.name, lambda: likelihood(prior.sample(shape)).sample())
        if torch.is_tensor(t):
            return values[t, torch.arange(rows)]
        return values[t] if rows > 1 else values[t, 0]

    def point(self):
        """Values for the continuous sites."""
        with torch.random.fork_rng():
            torch.manual_seed(self.seed)
            trace = poutine.trace(self).get_trace()
        names = "moves", *(each.name for each in self.observations)
        self.maps = {name: transform_to(trace.nodes[name]["fn"].support) for name in names}
        return {name: trace.nodes[name]["value"] for name in names}


def random_program(seed):
    draw = random.Random(seed)

    def seldom(chance, *options):
        return draw.choice(options) if draw.random() < chance else None

    steps = draw.choice([0, 1, 1, 1, 2, 3, 4])
    loop = "all_steps" if steps == 4 else "markov"
    observations = []
    for name in "ab"[: draw.choice([1, 2])]:
        event = draw.choice([0, 0, 2, 3])
        place = seldom(0.15, "outside", "nested") or "plate"
        masks = ["off", "on"] + ["rows", "state", "state", "rows state"] * (place != "outside")
        masks += ["earlier", "method rows", "method state"] * (place != "outside")
        observations.append(
            Observation(
                name,
                draw.choice([*FAMILIES]),
                by_class=draw.random() < 0.7,
                event=event,
                spread=draw.choice(["both", "parameter", "value", "neither"]) if event else "",
                by_row=draw.random() < 0.8,
                mask=seldom(0.5, *masks),
                scale=seldom(0.2, "number", *["rows", "state"] * (place != "outside")),
                prior=seldom(0.15, "mask off", "mask on", "scale number"),
                place=place,
            )
        )
    return Program(
        seed,
        steps,
        order=2 if steps == 3 and draw.random() < 0.5 else 1,
        loop=loop,
        classes=2 if steps > 2 else draw.choice([2, 3]),
        switch=0 < steps < 3 and draw.random() < 0.2,
        plate=draw.choice([None, "rows", "rows", "rows", "pairs"]),
        rows=draw.choice([1, 2, 3, 3]),
        around=seldom(0.3, "scale number", "scale rows", "scale rows", "mask rows"),
        observations=observations,
    )


@dataclass(eq=False)
class BruteForce:
    """``table`` is ``(joint values, rows)``, and each row counts ``repeats`` times."""

    values: list[tuple[int, ...]]
    table: torch.Tensor
    repeats: torch.Tensor
    rest: torch.Tensor

    @classmethod
    def of(cls, program, parameters):
        values = [*product(range(program.classes), repeat=len(program.discrete))]
        rows, table = program.rows if program.plate else 1, []
        for joint in values:
            given = dict(zip(program.discrete, map(torch.tensor, joint), strict=True))
            trace = poutine.trace(poutine.condition(program, parameters | given)).get_trace()
            trace.compute_log_prob()
            own, rest = torch.zeros(rows).double(), 0.0
            for name, site in trace.nodes.items():
                if site["type"] != "sample" or site_is_subsample(site):
                    continue
                plates = [plate.name for plate in site["cond_indep_stack"]]
                if name in parameters or (program.plate and program.plate not in plates):
                    rest = rest + site["log_prob"].sum()
                else:
                    term = site["log_prob"]
                    if name in program.discrete:  # under a mask it keeps its prior
                        term = site["fn"].log_prob(site["value"]) * site["scale"]
                    own = own + term.reshape(-1, rows).sum(0)
            table.append(own)
        repeats = ONE.expand(rows)
        if program.discrete:  # a scale around a class repeats its whole row
            site = trace.nodes[program.discrete[0]]
            repeats = repeats * site["scale"]
            table = [own / repeats for own in table]
        outside = [o for o in program.observations if o.place == "outside" and not program.plate]
        for name in (f"{each.name}_seen_0" for each in outside):  # no row holds these
            alone = trace.nodes[name]["log_prob"].sum()
            scale = trace.nodes[program.discrete[0]]["scale"] if program.discrete else 1
            table, rest = [own - alone / scale for own in table], rest + alone
        return cls(values, torch.stack(table), repeats, rest)

    @property
    def log_joint(self):
        return self.rest + self.repeats @ self.table.logsumexp(0)

    def marginal(self, number, classes):
        """``(rows, classes)`` for one discrete site."""
        own = torch.tensor(self.values)[:, number]
        return self.table.softmax(0).T @ torch.eye(classes).double()[own]

    def expected(self, posterior):
        """The objective of the M-step, under the posterior of another run."""
        weights = posterior.table.detach().softmax(0)
        return self.rest + self.repeats @ (weights * self.table).sum(0)
