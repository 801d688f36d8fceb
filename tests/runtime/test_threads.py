"""Calls from several threads equal the serial ones, and leave their callers' state alone."""

import inspect
import json
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache

import cv2
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import token_scenes
import torch
from learnt import fit, fitted, records
from matplotlib.figure import Figure
from own_dyadic import quick_topics
from planted import KINDS, QUICK, as_pairs, plant
from pyro.poutine import runtime
from skimage import data
from threadpoolctl import threadpool_info

import pgmm
from pgmm._runtime.locks import held_locks
from pgmm._runtime.threads import own_threads, thread_map
from pgmm.inference import EM, MAP, NUTS, ChainDP, Gibbs, Problem, Pursuit, Variational

pytestmark = pytest.mark.filterwarnings("ignore")
TABLE = plant(rows=24, columns=12)
BRIEF = Gibbs(draws=8, warmup=2, thinning=1)


def started(call):
    """On a daemon thread, so that a deadlock fails one test and stops no other."""

    def run():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    future = Future()
    threading.Thread(target=run, daemon=True).start()
    return future


def at_once(calls):
    line = threading.Barrier(len(calls))
    futures = [started(lambda call=call: (line.wait(), call())[1]) for call in calls]
    return [future.result(300) for future in futures]


def process_state():
    return (
        torch.get_rng_state().numpy(),
        np.random.get_state(),
        random.getstate(),
        {name: value.tolist() for name, value in pyro.get_param_store().items()},
        torch.get_default_dtype(),
        torch.distributions.Distribution._validate_args,
        started(torch.get_num_threads).result(),
        cv2.getNumThreads(),
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        [*warnings.filters],
    )


@contextmanager
def busy_process():
    usual, interval = torch.get_num_threads(), sys.getswitchinterval()
    torch.set_num_threads(2)
    sys.setswitchinterval(1e-4)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
        sys.setswitchinterval(interval)


@pytest.fixture
def outside_a_turn(monkeypatch):
    """Where Pyro's stack was used, or a figure begun, outside a turn. It needs no luck to show."""
    places = []

    class Watched(list):
        def note(self):
            if not held_locks():
                places.append([frame.function for frame in inspect.stack(0)[:12]])

        def append(self, handler):
            self.note()
            super().append(handler)

        def __len__(self):
            self.note()
            return super().__len__()

    usual, watched = runtime._PYRO_STACK, Watched()
    for name, module in [*sys.modules.items()]:
        if name.startswith(("pyro", "pgmm")) and vars(module).get("_PYRO_STACK") is usual:
            monkeypatch.setattr(module, "_PYRO_STACK", watched)
    begin = Figure.__init__  # matplotlib changes the filters of warnings, which are global too
    monkeypatch.setattr(Figure, "__init__", lambda *a, **k: watched.note() or begin(*a, **k))
    return places


def assert_as_in_turn(calls):
    def checked(call):
        return lambda: (call(), torch.get_num_threads())

    with busy_process():
        expected = [(call(), 2) for call in calls]
        with pgmm.exclusive():
            pyro.param("mine", torch.ones(1))
        before = process_state()
        found = at_once([*map(checked, calls)])
        np.testing.assert_equal(process_state(), before)
    np.testing.assert_equal(found, expected)


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def dyadic(model):
    model.fit(TABLE.train).partial_fit(TABLE.test[:5])
    frames = model.conditional(TABLE.test), model.sample(50), model.recommend(2, X=TABLE.test)
    problem = model.problem()
    return (
        [frame.to_numpy() for frame in (*frames, model.assign(side="y"), model.top(2))],
        model.transform(TABLE.test),
        model.score(TABLE.test),
        float(problem.log_joint(problem.start)),
    )


def test_dyadic_models(outside_a_turn):
    calls = [lambda kind=kind: dyadic(kind(3, **QUICK)) for kind in KINDS.values()]
    own = pgmm.DyadicModel(quick_topics, restarts=1, max_steps=5)
    pairs = as_pairs(TABLE.train)
    calls.append(lambda: own.fit(TABLE.train).predict_proba(TABLE.test))
    calls.append(lambda: pgmm.AspectModel(2, **QUICK).fit(pairs).predict_pairs(pairs).to_numpy())
    assert_as_in_turn(calls)
    assert outside_a_turn == []


def test_one_grammar_that_six_threads_share(demo, outside_a_turn):
    model, files = pgmm.load(demo.model), sorted(demo.folder.glob("test/*"))[:3]

    def objective():
        problem = model.problem(files)
        return problem.e_step(problem.start).objective, float(problem.log_joint(problem.start))

    assert_as_in_turn(
        [
            lambda: records(pgmm.load(demo.model), files),
            lambda: [record.to_dict() for record in model.iter_detect(files)],
            lambda: (model.predict(files), model.predict_proba(files), model.score(files)),
            lambda: model.explain(files[0]).matches.to_numpy(),
            lambda: [scene.position for scene in model.sample(3, seed=1)],
            objective,
        ]
    )
    assert outside_a_turn == []


def mixture(values):
    means = pyro.sample("means", dist.Normal(torch.zeros(2), 3.0).to_event(1))
    for step in pyro.markov(range(len(values))):
        kind = pyro.sample(
            f"kind_{step}", dist.Categorical(torch.ones(2)), infer={"enumerate": "parallel"}
        )
        pyro.sample(f"value_{step}", dist.Normal(means[kind], 1.0), obs=values[step])


def test_the_methods_on_one_problem(outside_a_turn):
    @cache
    def shared(thread_is_main):
        return Problem(ChainDP()(mixture), torch.tensor([-2.0, 2.0, 2.5]))

    def problem():
        return shared(threading.current_thread() is threading.main_thread())

    def inferred(method):
        result = method.run(problem(), seed=3)
        return arrays(result.parameters), arrays(result.draws)

    start = {"means": [-1.0, 1.0]}
    methods = (
        EM(max_steps=3),
        MAP(start=start, max_steps=3),
        Gibbs(start=start, draws=4, warmup=1, thinning=1),
    )
    methods += (
        NUTS(start=start, draws=4, warmup=2, max_tree_depth=2),
        Variational(start=start, steps=8, draws=4),
    )
    calls = [lambda method=method: inferred(method) for method in methods]
    assert_as_in_turn([*calls, lambda: arrays(problem().start)])
    assert outside_a_turn == []


@pytest.mark.slow
def test_learning_segmenting_diagnosing_and_reporting(demo, outside_a_turn, tmp_path):
    topics = pgmm.AspectModel(2, **QUICK).fit(TABLE.train)
    sparse, tests = pgmm.load(demo.model), sorted(demo.folder.glob("test/*"))[:4]
    start, cat = fitted("upright"), data.chelsea()[:96, :128]
    layered, grids = token_scenes.learnt(), token_scenes.folder([3], seed=1)

    def diagnosis():
        result = pgmm.diagnose(topics, TABLE.train, inference=BRIEF)
        return {name: site.to_numpy() for name, site in result.posterior.items()}

    def pictures():
        pgmm.report(sparse, tests, tmp_path / "a.html")
        for plot in pgmm.plots.shape, pgmm.plots.and_or_graph, pgmm.plots.growth:
            plot(sparse)
        for plot in pgmm.plots.classes, pgmm.plots.matrix, pgmm.plots.convergence:
            plot(topics)
        pgmm.plots.scores(sparse, tests), pgmm.plots.patches(sparse, tests)
        return (tmp_path / "a.html").read_text()

    assert_as_in_turn(
        [
            lambda: arrays(fit(pursuit=Pursuit(max_nodes=4)).parameters_),
            lambda: arrays(fit(seed=1, start=start).parameters_),
            lambda: (records(layered, grids), layered.score(grids), layered.sample()[0].descriptor),
            lambda: pgmm.segment(cat, 2).labels,
            diagnosis,
            pictures,
        ]
    )
    assert outside_a_turn == []


COLD = """
import json, sys, threading
from concurrent.futures import ThreadPoolExecutor
import pgmm

model, *files = sys.argv[1:]
table = [[9, 8, 0, 1], [7, 9, 1, 0], [0, 1, 9, 7], [1, 0, 8, 9]]

def pairs(kind):
    import numpy
    return getattr(pgmm, kind)(2, restarts=1).fit(numpy.array(table)).predict().tolist()

calls = [
    lambda: pgmm.load(model).predict(files).tolist(),
    lambda: pgmm.load(model).score(files),
    lambda: [record.score for record in pgmm.load(model).detect(files)],
    *(lambda k=k: pairs(k) for k in ("AspectModel", "OneSidedClustering", "TwoSidedClustering")),
]
line = threading.Barrier(6)
with ThreadPoolExecutor(6) as pool:
    found = [*pool.map(lambda call: (line.wait(), call())[1], calls)]
print(json.dumps([found, [call() for call in calls]]))
"""


@pytest.mark.slow
def test_the_first_calls_of_a_process_which_also_import_its_libraries(demo):
    words = [sys.executable, "-c", COLD, demo.model, *sorted(demo.folder.glob("test/*"))[:2]]
    run = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    found, expected = json.loads(run.stdout)
    assert found == expected and len(found) == 6


def quick_score():
    return pgmm.AspectModel(2, **QUICK).fit(TABLE.train).score(TABLE.test)


def test_a_new_thread_does_not_take_the_count_that_another_is_setting(monkeypatch):
    lowered, read, usual = threading.Event(), threading.Event(), torch.set_num_threads

    def slowly(count):
        usual(count)
        if count == 1:
            lowered.set(), read.wait(1)

    def first_call():
        with pgmm.exclusive():
            return torch.get_num_threads(), read.set()

    with busy_process():
        monkeypatch.setattr(torch, "set_num_threads", slowly)
        other, _ = started(own_threads()(lambda: None)), lowered.wait(60)
        assert started(first_call).result(60)[0] == 2
        other.result(60)


def test_a_paused_generator_holds_up_nobody_and_goes_on_in_any_thread(demo):
    model, files = pgmm.load(demo.model), sorted(demo.folder.glob("test/*"))[:3]
    entered, leave = threading.Event(), threading.Event()

    def elsewhere():
        with own_threads():
            entered.set(), leave.wait(60)

    with busy_process():
        other, _ = started(elsewhere), entered.wait(60)
        found = [next(results := model.iter_detect(files, min_probability=0))]
        assert torch.get_num_threads() == started(torch.get_num_threads).result() == 2
        assert started(quick_score).result(60) == quick_score()
        leave.set(), other.result(60)
    found += started(lambda: [*results]).result(60)
    assert [record.to_dict() for record in found] == records(model, files)


def test_tasks_may_call_pgmm_whether_or_not_their_caller_has_the_turn(outside_a_turn):
    def tasks():
        with pgmm.using(jobs=2):
            return [*thread_map(lambda _: quick_score(), range(3))]

    assert at_once([tasks, pgmm.exclusive()(tasks), tasks]) == [[quick_score()] * 3] * 3
    assert outside_a_turn == []


def test_a_context_that_outlives_its_turn_waits_like_any_other():
    with pgmm.exclusive():
        kept = copy_context()
    with pgmm.exclusive():
        waiting = started(lambda: kept.run(pgmm.exclusive()(int)))
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
    assert waiting.result(60) == 0
