"""Programs as users would write them, each with data from known values."""

import pyro
import pyro.distributions as dist
import torch

from pgmm.inference import ChainDP, Collapse, Problem, all_steps

ENUMERATE = {"enumerate": "parallel"}


def ones(*shape):
    return torch.ones(shape, dtype=torch.float64)


def hidden_markov(readings, states=2, steps=all_steps):
    start = pyro.sample("start", dist.Dirichlet(2 * ones(states)))
    moves = pyro.sample("moves", dist.Dirichlet(2 * ones(states, states)).to_event(1))
    means = pyro.sample("means", dist.Normal(0 * ones(states), 10).to_event(1))
    noise = pyro.sample("noise", dist.LogNormal(0 * ones(states), 1).to_event(1))
    with pyro.plate("series", readings.shape[1]):
        state = None
        for t in steps(len(readings)):
            odds = dist.Categorical(start if state is None else moves[state])
            state = pyro.sample(f"state_{t}", odds, infer=ENUMERATE)
            pyro.sample(f"reading_{t}", dist.Normal(means[state], noise[state]), obs=readings[t])


def sticky_readings(length=60, series=6, gap=4.0, seed=0):
    random = torch.Generator().manual_seed(seed)
    states = (torch.rand(length, series, generator=random) < 0.1).cumsum(0) % 2
    return gap * states + torch.randn(length, series, generator=random).double()


def chain_problem(**options):
    return Problem(ChainDP()(hidden_markov), sticky_readings(), **options)


def mixture(prior, likelihood, values=None, count=120, classes=2):
    """``likelihood`` takes the site ``own``, picked by class, and gives a distribution."""
    shares = pyro.sample("shares", dist.Dirichlet(4 * ones(classes)))
    own = pyro.sample("own", prior.expand([classes]).to_event(1))
    with pyro.plate("rows", count if values is None else len(values)):
        kind = pyro.sample("kind", dist.Categorical(shares), infer=ENUMERATE)
        return pyro.sample("value", likelihood(own[kind]), obs=values)


def mixture_problem(prior, likelihood, truth, handler=None, count=120):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        given = {"own": torch.as_tensor(truth).double(), "shares": ones(2) / 2}
        values = pyro.condition(mixture, given)(prior, likelihood, count=count)
    return Problem((handler or Collapse())(mixture), prior, likelihood, values)


ONE, EYE = ones(), torch.eye(2).double()
TILTED = torch.tensor([[2.0, 0.8], [0.8, 1.0]]).double()
CONJUGATE = {
    "categorical": (
        dist.Dirichlet(2 * ones(3)),
        dist.Categorical,
        [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]],
    ),
    "multinomial": (
        dist.Dirichlet(2 * ones(3)),
        lambda p: dist.Multinomial(9, p),
        [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]],
    ),
    "bernoulli": (
        dist.Beta(2 * ones(4), 3).to_event(1),
        lambda p: dist.Bernoulli(p).to_event(1),
        [[0.9] * 4, [0.1] * 4],
    ),
    "binomial": (dist.Beta(2 * ONE, 3), lambda p: dist.Binomial(12, p), [0.2, 0.8]),
    "poisson": (dist.Gamma(3 * ONE, 0.5), dist.Poisson, [2, 12]),
    "exponential": (dist.LogNormal(ONE, 1), dist.Exponential, [0.2, 9]),
    "gamma": (dist.Gamma(3 * ONE, 0.5), lambda b: dist.Gamma(6.0, 1 / b), [1, 8]),
    "mean": (dist.Normal(ONE, 5), lambda m: dist.Normal(m, 0.7), [-2, 3]),
    "scale": (dist.HalfNormal(4 * ONE), lambda s: dist.Normal(1.0, s), [0.3, 6]),
    "variance": (dist.InverseGamma(3 * ONE, 2), lambda v: dist.Normal(1.0, v.sqrt()), [0.1, 30]),
    "precision": (dist.Gamma(2 * ONE, 0.3), lambda p: dist.Normal(1.0, p.rsqrt()), [0.1, 12]),
    "vector": (
        dist.MultivariateNormal(ones(2), 9 * TILTED),
        lambda m: dist.MultivariateNormal(m, TILTED),
        [[-3, 3], [3, -2]],
    ),
    "diagonal": (
        dist.MultivariateNormal(ones(2), 9 * TILTED),
        lambda m: dist.Normal(m, 0.8).to_event(1),
        [[-3, 3], [3, -2]],
    ),
    "matrix": (
        dist.Wishart(6 * ONE, EYE),
        lambda p: dist.MultivariateNormal(ones(2), precision_matrix=p),
        torch.stack([0.1 * EYE, 9 * TILTED]),
    ),
    "angle": (dist.VonMises(0 * ONE, 0.5), lambda a: dist.VonMises(a, 8.0), [-1.5, 1]),
}
