"""A conjugate site's distribution given everything else: its mode for EM, and a draw for Gibbs."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from pgmm.models.families.base import LEAST_PSEUDO_COUNT
from pgmm.models.families.draws import draw_dirichlet, draw_gamma, draw_wishart
from pgmm.models.families.priors import innermost

Arguments = Callable[[str], Tensor]
NEWTON_STEPS = 200
ENDS = "lower", "upper"
EVEN = "Flat", "Uniform"  # the priors of constant density


@dataclass(frozen=True, eq=False)
class Use:
    """A likelihood that picks ``site[index] ** power``. Its tensors broadcast to ``weight``."""

    kind: str
    argument: Arguments
    index: Tensor
    power: float
    weight: Tensor


def added(size: int, index: Tensor, amounts: Tensor, rank: int = 0) -> Tensor:
    """The amounts of each index, whose last ``rank`` axes are kept."""
    event = amounts.shape[amounts.dim() - rank :]
    shape = torch.broadcast_shapes(index.shape, amounts.shape[: amounts.dim() - rank])
    amounts = amounts.expand(shape + event).sum_to_size(index.shape + event).double()
    return amounts.new_zeros(size, *event).index_add_(
        0, index.flatten(), amounts.reshape(-1, *event)
    )


def _times(weight: Tensor, amount: Tensor) -> Tensor:
    """What a mask hides may be NaN."""
    return torch.where(weight == 0, 0, weight * amount)


class Conditional(ABC):
    """Starts as the prior, and takes in each use of the site.

    Attributes:
        roles: the powers of the site that a distribution may have as an argument.
    """

    roles: ClassVar[Mapping[tuple[str, str], tuple[float, ...]]]

    def __init__(self, value: Tensor, kind: str, prior: Arguments) -> None:
        self.value, self.size = value.double(), value.numel()
        self._begin(kind, prior)

    def _flat(self, argument: Any) -> Tensor:
        return torch.as_tensor(argument).double().expand(self.value.shape).flatten().clone()

    @abstractmethod
    def _begin(self, kind: str, prior: Arguments) -> None: ...

    @abstractmethod
    def add(self, use: Use) -> None:
        """Multiply by a weighted likelihood."""

    @abstractmethod
    def mode(self) -> Tensor:
        """The mode of the site's full conditional, with as many elements as the site."""

    @abstractmethod
    def draw(self) -> Tensor:
        """A sample, or a move that keeps the distribution."""


class Shares(Conditional):
    """A Dirichlet, under categorical and multinomial likelihoods."""

    roles: ClassVar = {("Categorical", "probs"): (1,), ("Multinomial", "probs"): (1,)}

    def _begin(self, kind: str, prior: Arguments) -> None:
        self.counts = self._flat(1 if kind in EVEN else prior("concentration")).view(
            -1, self.value.shape[-1]
        )

    def add(self, use: Use) -> None:
        value, (rows, outcomes) = use.argument("value"), self.counts.shape
        if use.kind == "Categorical":
            cells = use.index * outcomes + value.long()
            self.counts += added(self.size, cells, use.weight).view(rows, outcomes)
        else:
            weight = use.weight.expand(torch.broadcast_shapes(use.weight.shape, value.shape[:-1]))
            lead = max(weight.dim() - value.dim() + 1, 0)  # summed by class, without a copy each
            own = [1] * (weight.dim() - use.index.dim()) + [*use.index.shape]
            if lead and max(own[lead:], default=1) == 1 and value.shape[:-1] == weight.shape[lead:]:
                totals = weight.reshape(*weight.shape[:lead], -1).double()
                totals = totals @ value.reshape(-1, outcomes).double().nan_to_num()
                self.counts += added(rows, use.index.reshape(own[:lead]), totals, 1)
            else:
                self.counts += added(rows, use.index, _times(weight[..., None], value), 1)

    def mode(self) -> Tensor:
        counts = (self.counts - 1).clamp(min=LEAST_PSEUDO_COUNT)
        return counts / counts.sum(1, keepdim=True)

    def draw(self) -> Tensor:
        return draw_dirichlet(self.counts)


class Chance(Shares):
    """A Beta, under Bernoulli and binomial likelihoods."""

    roles: ClassVar = {("Bernoulli", "probs"): (1,), ("Binomial", "probs"): (1,)}

    def _begin(self, kind: str, prior: Arguments) -> None:
        counts = (1 if kind in EVEN else prior(f"concentration{n}") for n in (1, 0))
        self.counts = torch.stack([*map(self._flat, counts)], 1)

    def add(self, use: Use) -> None:
        value = use.argument("value")
        trials = use.argument("total_count") if use.kind == "Binomial" else 1
        for column, amount in enumerate((value, trials - value)):
            self.counts[:, column] += added(self.size, use.index, _times(use.weight, amount))

    def mode(self) -> Tensor:
        return super().mode()[:, 0]

    def draw(self) -> Tensor:
        return super().draw()[:, 0]


class Positive(Conditional):
    """A rate, scale, variance or precision.

    With u its logarithm, the log density is a u - Σ b e^{qu} - c u², which is concave.
    """

    roles: ClassVar = {
        **{(kind, "rate"): (1, -1) for kind in ("Poisson", "Exponential", "Gamma")},
        ("Normal", "scale"): (1, 0.5, -0.5),
    }

    def _begin(self, kind: str, prior: Arguments) -> None:
        self.a, self.c = self._flat(0.0), self._flat(0.0)
        self.b: dict[float, Tensor] = defaultdict(lambda: self._flat(0.0))
        if kind == "LogNormal":
            self.c += self._flat(prior("scale") ** -2 / 2)
            self.a += 2 * self.c * self._flat(prior("loc")) - 1
        elif kind == "HalfNormal":
            self.b[2] += self._flat(prior("scale") ** -2 / 2)
        elif kind not in EVEN:
            sign = -1 if kind == "InverseGamma" else 1
            self.a += sign * self._flat(1 if kind == "Exponential" else prior("concentration")) - 1
            self.b[sign] += self._flat(prior("rate"))

    def add(self, use: Use) -> None:
        value, one, power = use.argument("value"), torch.ones(()), use.power
        if use.kind == "Normal":
            a, b, q = -one, (value - use.argument("loc")).square() / 2, -2
        elif use.kind == "Poisson":
            a, b, q = value, one, 1
        else:
            a, b, q = use.argument("concentration") if use.kind == "Gamma" else one, value, 1
        self.a += power * added(self.size, use.index, _times(use.weight, a))
        self.b[q * power] += added(self.size, use.index, _times(use.weight, b))

    def _is_gamma(self) -> bool:
        return len(self.b) == 1 and not self.c.any()

    def _peak(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """The mode in log coordinates, by Newton's method, with the curvature there."""
        u = self.value.flatten().log()
        for _ in range(NEWTON_STEPS):
            pulls = {q: q * b * (q * u).exp() for q, b in self.b.items()}
            curvature = 2 * self.c + sum(q * pull for q, pull in pulls.items())
            step = (
                ((a - 2 * self.c * u - sum(pulls.values())) / curvature).nan_to_num().clamp(-1, 1)
            )
            before, u = u, (u + step).clamp(-40, 40)
            if (u - before).abs().max() < 1e-10:
                break
        return u, curvature

    def mode(self) -> Tensor:
        if not self._is_gamma():
            return self._peak(self.a)[0].exp()
        [(q, b)] = self.b.items()
        return ((self.a / q).clamp(min=LEAST_PSEUDO_COUNT) / b) ** (1 / q)

    def draw(self) -> Tensor:
        a = self.a + 1
        if self._is_gamma():
            [(q, b)] = self.b.items()
            return (draw_gamma(a / q) / b) ** (1 / q)
        centre, curvature = self._peak(a)
        proposal = dist.StudentT(4.0, centre, curvature.rsqrt())

        def ratio(u: Tensor) -> Tensor:
            density = a * u - self.c * u**2 - sum(b * (q * u).exp() for q, b in self.b.items())
            return density - proposal.log_prob(u)  # type: ignore[no-any-return]

        old, new = self.value.flatten().log(), proposal.sample()
        return torch.where(torch.rand_like(old).log() < ratio(new) - ratio(old), new, old).exp()


class Location(Conditional):
    """A Gaussian mean, as its precision and its precision times its mean."""

    roles: ClassVar = {("Normal", "loc"): (1,), ("MultivariateNormal", "loc"): (1,)}

    def _begin(self, kind: str, prior: Arguments) -> None:
        self.diagonal, self.shift = self._flat(0.0), self._flat(0.0)
        self.full: Tensor | None = None
        if kind in EVEN:
            return
        shape = self.value.shape if kind == "Normal" else self.value.shape[:-1]
        index = torch.arange(shape.numel()).view(shape)
        self.add(Use(kind, lambda k: prior(k.replace("value", "loc")), index, 1, torch.ones(())))

    def add(self, use: Use) -> None:
        value = use.argument("value")
        if use.kind == "Normal":
            weight = use.weight / use.argument("scale").square()
            self.diagonal += added(self.size, use.index, weight)
            self.shift += added(self.size, use.index, _times(weight, value))
            return
        rows, precision = self.size // value.shape[-1], use.argument("precision_matrix").double()
        lead = torch.broadcast_shapes(use.index.shape, precision.shape[:-2])
        weight = use.weight.expand(torch.broadcast_shapes(lead, use.weight.shape))
        sums = _times(weight[..., None], value).sum_to_size(*lead, value.shape[-1]).double()
        self.shift += added(rows, use.index, (precision @ sums[..., None])[..., 0], 1).flatten()
        full = added(rows, use.index, weight.sum_to_size(lead)[..., None, None] * precision, 2)
        self.full = full if self.full is None else self.full + full

    def _gaussian(self) -> Any:
        if self.full is None:
            return dist.Normal(self.shift / self.diagonal, self.diagonal.rsqrt())
        precision = self.full + self.diagonal.view(len(self.full), -1).diag_embed()
        mean = torch.linalg.solve(precision, self.shift.view(len(self.full), -1))
        return dist.MultivariateNormal(mean, precision_matrix=precision)

    def mode(self) -> Tensor:
        return self._gaussian().mean  # type: ignore[no-any-return]

    def draw(self) -> Tensor:
        return self._gaussian().sample()  # type: ignore[no-any-return]


class Precision(Conditional):
    """A Wishart, under multivariate Normal likelihoods."""

    roles: ClassVar = {("MultivariateNormal", "precision_matrix"): (1,)}

    def _begin(self, kind: str, prior: Arguments) -> None:
        side = self.value.shape[-1]
        freedom = torch.as_tensor(side + 1 if kind in EVEN else prior("df"))
        self.freedom = freedom.double().expand(self.value.shape[:-2]).flatten().clone()
        self.scatter = self._flat(0 if kind in EVEN else prior("precision_matrix")).view(
            -1, side, side
        )

    def add(self, use: Use) -> None:
        rows, residual = len(self.freedom), use.argument("value") - use.argument("loc")
        products = _times(use.weight[..., None, None], residual[..., None] * residual[..., None, :])
        self.freedom += added(rows, use.index, use.weight)
        self.scatter += added(rows, use.index, products, 2)

    def mode(self) -> Tensor:
        spare = (self.freedom - self.value.shape[-1] - 1).clamp(min=LEAST_PSEUDO_COUNT)
        return spare[:, None, None] * torch.cholesky_inverse(torch.linalg.cholesky(self.scatter))

    def draw(self) -> Tensor:
        return draw_wishart(self.freedom, self.scatter)


class Direction(Conditional):
    """The centre of von Mises likelihoods, as the sum of their pulls."""

    roles: ClassVar = {("VonMises", "loc"): (1,)}

    def _begin(self, kind: str, prior: Arguments) -> None:
        self.pull = torch.polar(self._flat(prior("concentration")), self._flat(prior("loc")))

    def add(self, use: Use) -> None:
        value, weight = use.argument("value"), use.weight * use.argument("concentration")
        parts = (added(self.size, use.index, _times(weight, f)) for f in (value.cos(), value.sin()))
        self.pull += torch.complex(*parts)

    def mode(self) -> Tensor:
        return self.pull.angle()

    def draw(self) -> Tensor:
        return dist.VonMises(self.pull.angle(), self.pull.abs()).sample()  # type: ignore[no-any-return]


Rule = type[Conditional]
RULES: dict[str, Rule] = {
    "Dirichlet": Shares,
    "Beta": Chance,
    **dict.fromkeys(("Gamma", "Exponential", "InverseGamma", "HalfNormal", "LogNormal"), Positive),
    **dict.fromkeys(("Normal", "MultivariateNormal"), Location),
    "Wishart": Precision,
    "VonMises": Direction,
}
"""By the kind of prior."""


def rule_of(kind: str, prior: Any) -> Rule | None:
    """That of a prior. One of constant density goes by the values that it allows."""
    if kind not in EVEN:
        return RULES.get(kind)
    support = innermost(prior.support)
    if support is constraints.real:
        return Location
    if support is constraints.simplex or support is constraints.positive_definite:
        return Shares if support is constraints.simplex else Precision
    lower, upper = (torch.as_tensor(getattr(support, f"{end}_bound", math.inf)) for end in ENDS)
    if lower.requires_grad or upper.requires_grad or (lower != 0).any():
        return None
    return Chance if (upper == 1).all() else Positive if upper.isinf().all() else None
