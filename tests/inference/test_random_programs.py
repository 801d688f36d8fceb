"""On generated programs, each handler and each exact step equals brute force, or refuses."""

from collections import Counter

import pyro
import pyro.distributions as dist
import pytest
import torch
from programs import ENUMERATE
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from random_programs import BruteForce, random_program
from torch.testing import assert_close

from pgmm.inference import ChainDP, Collapse, Problem
from pgmm.inference.conjugacy.conditionals import conditional_of
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.inference.problem import isolated
from pgmm.inference.sweep import DiscoveredSweep

HANDLERS = {"kernel": ChainDP(), "torch": ChainDP(backend="torch"), "collapse": Collapse()}


def slopes(program, total_of, parameters):
    """The value, and its gradient in free coordinates."""
    free = {k: program.maps[k].inv(v).detach().requires_grad_() for k, v in parameters.items()}
    total = total_of({k: program.maps[k](v) for k, v in free.items()})
    if not total.requires_grad:
        return total, {k: torch.zeros_like(v) for k, v in free.items()}
    found = torch.autograd.grad(total, [*free.values()], materialize_grads=True)
    return total.detach(), dict(zip(free, found, strict=True))


def check_sum(program, problem, point):
    expected = slopes(program, lambda at: BruteForce.of(program, at).log_joint, point)
    assert_close(slopes(program, problem.log_joint, point), expected, rtol=1e-6, atol=1e-7)


def check_posterior(program, handler, point):
    brute = BruteForce.of(program, point)
    posterior = handler.posterior(poutine.condition(program, point))
    found = posterior.marginals() if isinstance(handler, ChainDP) else posterior.memberships
    for site in found:
        expected = brute.marginal(program.discrete.index(site), program.classes)
        assert_close(found[site].detach(), expected, rtol=1e-6, atol=1e-8)
    if isinstance(handler, ChainDP):
        best = zip(*(posterior.best()[site].tolist() for site in program.discrete), strict=True)
        scores = [brute.table[brute.values.index(joint), row] for row, joint in enumerate(best)]
        assert_close(torch.stack(scores), brute.table.amax(0))


def check_steps(program, problem, point):
    """An exact step ends where the expected log joint is flat. Gives how many there were."""
    before = BruteForce.of(program, point)
    with isolated(0):
        sweep = DiscoveredSweep(problem)
        objective, reading, _ = sweep.e_step(point)
    assert objective == pytest.approx(float(before.log_joint), rel=1e-7)
    assert sorted(site for update in sweep.updates for site in update.sites) == sorted(point)
    for site in sweep.plan.rules:
        mode = conditional_of(site, sweep.plan, point, reading).mode().view(point[site].shape)
        at = point | {site: mode}
        slope = slopes(program, lambda at: BruteForce.of(program, at).expected(before), at)[1]
        assert slope[site].abs().max() < 1e-6, site
    return len(sweep.plan.rules)


def test_a_mask_may_depend_on_the_state_of_a_site_that_does_not():
    values = torch.tensor([[0.1, 2.9, 3.2], [2.7, -0.3, 3.1], [0.2, 0.4, 2.8]]).double()
    moves = torch.tensor([[0.8, 0.2], [0.3, 0.7]]).double()

    def program():
        with pyro.plate("rows", 3):
            z = 0
            for t in pyro.markov(range(3)):
                z = pyro.sample(f"z{t}", dist.Categorical(moves[z]), infer=ENUMERATE)
                for k in range(2):
                    with poutine.mask(mask=z == k):
                        pyro.sample(f"y{t}_{k}", dist.Normal(3.0 * k, 1.0), obs=values[t])

    found = float(poutine.trace(ChainDP()(program)).get_trace().log_prob_sum())
    assert found == pytest.approx(-TraceEnum_ELBO(max_plate_nesting=1).loss(program, lambda: None))
    assert found == pytest.approx(-16.43, abs=0.005)


def check(seed, tally):
    program = random_program(seed)
    point = program.point()
    check_sum(program, Problem(program), point)  # with no handler named, none is refused
    tally["chosen", "exact steps"] += check_steps(program, Problem(program), point)
    for name, handler in HANDLERS.items():
        problem = Problem(handler(program))
        try:
            check_sum(program, problem, point)
        except UnsupportedProgramError:
            tally[name, "refused"] += 1
            continue
        tally[name, "summed"] += bool(program.steps)
        if program.steps:
            check_posterior(program, handler, point)
        if name != "torch":
            tally[name, "exact steps"] += check_steps(program, problem, point)


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize(
    "seeds",
    [range(60), pytest.param(range(60, 500), marks=pytest.mark.slow)],
    ids=["quick", "many"],
)
def test_each_handler_and_step_equals_brute_force_or_refuses(seeds):
    tally = Counter()
    for seed in seeds:
        try:
            check(seed, tally)
        except Exception as error:
            error.add_note(repr(random_program(seed)))
            raise
    # Refusing everything would pass the checks above.
    assert tally["kernel", "summed"] > 0.45 * len(seeds)
    assert tally["collapse", "summed"] > 0.1 * len(seeds)
    assert tally["chosen", "exact steps"] > tally["kernel", "exact steps"] > len(seeds)
