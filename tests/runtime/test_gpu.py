"""A GPU gives the CPU's results within rounding, and the same ones each time."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import KINDS, QUICK, fitted_conditional
from pyro.infer import Trace_ELBO, TraceEnum_ELBO
from skimage import data
from synthetic import GEOMETRIES, random_grammar, random_scenes
from torch.nn.functional import normalize
from torch.nn.utils import parameters_to_vector

import pgmm
from pgmm._runtime import sparse
from pgmm._runtime.cuda_graphs import GraphedGradient
from pgmm._runtime.resources import Resources, in_force
from pgmm.features.extractors.dinov2_network import Network
from pgmm.inference import ChainDP
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.inference.handlers.chain import handler, lattice
from pgmm.inference.scene.guide import Guide
from pgmm.inference.scene.training import Example, Pool, log_likelihood, sample, train
from pgmm.models import PairFactor

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu:0", pytest.param("cuda", marks=GPU)]  # the first takes a GPU's path on the CPU
SHAPES = (14, 18), (16, 16), (14, 18), (3, 30), (16, 16)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_dyadic_fit_is_the_kernels_and_repeats(kind, device, monkeypatch):
    monkeypatch.setattr(sparse, "CHUNK", 4000)
    with in_force(Resources(device=device)):
        found, again = fitted_conditional(kind), fitted_conditional(kind)
    np.testing.assert_allclose(found, fitted_conditional(kind), rtol=1e-6)
    np.testing.assert_array_equal(again, found)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_rows_without_any_pair_get_what_they_get_on_the_cpu(kind, device):
    model = KINDS[kind](2, **QUICK).fit(np.random.default_rng(0).poisson(2, (9, 7)))
    with in_force(Resources(device=device)):
        found = model.transform(np.zeros((2, 7)))
    np.testing.assert_allclose(found, model.transform(np.zeros((2, 7))))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_torch_backends_e_step_is_the_kernels(geometry, device, monkeypatch):
    monkeypatch.setattr(lattice, "TABLE_BUDGET", 1)  # so the backward pass makes the tables again
    scale = torch.tensor([0.5], dtype=torch.float64)  # a user's tensor, which stays on the CPU
    factors = {"near": PairFactor(lambda a, b: -scale * (a.position - b.position).abs())}
    grammar, start = random_grammar([4, 5], GEOMETRIES[geometry], factors=factors)
    problem = partial(GrammarProblem, grammar, random_scenes(grammar, [9, 2, 12]), start)

    def results(dp):
        leaves = {site: value.clone().requires_grad_() for site, value in start.items()}
        gradient = torch.autograd.grad(problem(dp).log_joint(leaves), leaves["appearance.mean"])
        return *problem(dp).e_step(start)[:2], gradient

    expected = results(ChainDP())
    with in_force(Resources(device=device)):
        torch.testing.assert_close(results(ChainDP(backend="torch")), expected)


@pytest.mark.parametrize(("backend", "device"), [("kernel", "cpu"), ("torch", "cpu:0")])
def test_a_device_does_not_replace_the_kernel(backend, device, monkeypatch):
    solve, seen = handler.BACKENDS[backend], set()
    monkeypatch.setitem(handler.BACKENDS, backend, lambda *a: seen.add(a[0].device) or solve(*a))
    grammar, start = random_grammar([4], GEOMETRIES["upright"])
    problem = GrammarProblem(grammar, random_scenes(grammar, [9]), start, ChainDP(backend=backend))
    with in_force(Resources(device="cpu:0")):
        problem.e_step(start)
    assert seen == {device}


@pytest.mark.parametrize("device", DEVICES)
def test_a_hidden_markov_model_in_torch_has_pyros_likelihood_and_gradient(device):
    logits, readings = torch.randn(5, 5).double().requires_grad_(), torch.randn(7).double()

    def program():
        state = 0
        for t in pyro.markov(range(len(readings))):
            move = dist.Categorical(logits=logits[state])
            state = pyro.sample(f"state_{t}", move, infer={"enumerate": "parallel"})
            pyro.sample(f"reading_{t}", dist.Normal(state.double(), 1), obs=readings[t])

    def result(elbo, model):
        loss = elbo(max_plate_nesting=0).differentiable_loss(model, lambda: None)
        return loss, torch.autograd.grad(loss, logits)

    with in_force(Resources(device=device)):
        found = result(Trace_ELBO, ChainDP(backend="torch")(program))
    torch.testing.assert_close(found, result(TraceEnum_ELBO, program))


@GPU
def test_the_tokens_are_the_cpus(dinov2_weights):
    pixels = data.chelsea()[:98, :140].astype(np.float32) / 64
    found, expected = (Network(dinov2_weights, on, "float32")(pixels)[0] for on in ("cuda", "cpu"))
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def example(rows, columns):
    tokens = normalize(torch.randn(rows, columns, 24), dim=2).half()
    boxes = torch.tensor([[2.0, 0, 9, 3], [8, 1, 13, 6]])
    owners = torch.randint(-1, 1, (rows * columns, 4)).short()
    return Example.of(tokens, boxes, torch.tensor([0, 2]), torch.rand(rows * columns), owners)


def arguments(shape):
    batch = Example(*map(torch.stack, zip(example(*shape), example(*shape), strict=True)))
    return sample(batch, np.random.default_rng(0))


def test_the_guides_likelihood_makes_no_tensor_on_the_cpu():
    """Torch refuses to mix the CPU with ``meta``, as it does with a GPU."""
    tensors = [each.to("meta") for each in arguments(SHAPES[0])]
    assert log_likelihood(Guide(24, 3).to("meta"), *tensors).is_meta


@GPU
def test_a_replayed_gradient_follows_the_weights_the_inputs_and_their_shapes():
    guide = Guide(24, 3)
    graphed, weights = GraphedGradient(log_likelihood, guide, "cuda"), [*guide.parameters()]
    for tensors in map(arguments, SHAPES):
        for weight in weights:
            weight.data += 0.02 * torch.randn_like(weight)
        expected = torch.autograd.grad(log_likelihood(guide, *tensors), weights)
        found, expected = map(parameters_to_vector, (graphed(*tensors), expected))
        assert (found - expected).norm() < 2e-3 * expected.norm()


@GPU
def test_training_repeats_while_another_thread_uses_the_gpu():
    pools, start = [Pool([example(*shape) for shape in SHAPES])], Guide(24, 3).state_dict()

    def trained():
        (guide := Guide(24, 3)).load_state_dict(start)
        with pgmm.using(device="cuda"):
            train(guide, pools, 30, 0, lambda _: None)
        return parameters_to_vector(guide.parameters())

    def other_work():
        while not done.is_set():
            assert torch.ones(np.random.randint(1, 2**22), device="cuda").min() == 1

    alone, done = trained(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(other_work)
        try:
            beside = trained()
        finally:
            done.set()
    other.result()
    assert torch.equal(beside, alone) and alone.is_cpu
    assert not torch.equal(alone, parameters_to_vector(start.values()))


@GPU
def test_the_command_learns_the_same_from_sift_beside_a_gpu(demo, tmp_path):
    """It forks with the first option, and must not with the second."""
    models = []
    for device in "cpu", "cuda":
        words = "learn", demo.folder / "train", "-o", tmp_path / device, "--device", device
        line = [sys.executable, "-m", "pgmm", *words, "--jobs", "2"]
        subprocess.run(line, check=True, env=os.environ | {"PGMM_CACHE_GB": "0"})
        models.append(pgmm.load(tmp_path / device).parameters_)
    torch.testing.assert_close(*models, rtol=0, atol=0)
