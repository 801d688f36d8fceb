"""The parts of speed.py that need a GPU. The peer is the same machine's CPU, on the same jobs."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import complete
import numpy as np
import scene_sets as sets
import speed_chains as chains
import speed_handler as handler
import torch
from measuring import quickest, row, timed
from pyro.infer import Trace_ELBO
from scipy.sparse import coo_array
from speed_tables import GIVEN, ROWS, planted_table

import pgmm
from pgmm._runtime.threads import core_count, own_threads
from pgmm.features import Dinov2, Table, cached, extract
from pgmm.grammar import teaching
from pgmm.inference import ChainDP, all_steps

JOBS = sorted({2, core_count()})


def compared(measure, jobs):
    """Print a row for each task that ``measure`` gives with its seconds."""
    seconds = []
    for device in "cuda", "cpu":
        with pgmm.using(device=device, jobs=jobs):
            seconds.append(dict(measure()))
    for task, ours in seconds[0].items():
        row(f"{task}, {jobs} jobs", ours, "The CPU", seconds[1][task])


def of_photos(data):
    """The raccoons are learnt from their cached features, and the chess pieces from nothing."""
    raccoons, (chess, boxed, _) = sets.raccoons(data), complete.RUNS["chess-3"](data, 0, False)
    labels = [each for photo in boxed for each in complete.labels_of(chess, photo)]
    model, train, guide = pgmm.GrammarModel(features="dinov2"), teaching.train, []
    with (
        tempfile.TemporaryDirectory() as cache,
        patch.object(cached, "cache_folder", lambda: Path(cache)),
        patch.object(teaching, "train", lambda *given: guide.append(timed(train, *given)[1])),
    ):
        [*extract(boxed, Dinov2())]  # loads the network
        yield "Features of 200 raccoons", timed(list, extract(raccoons.learn, Dinov2()))[1]
        learn = partial(model.fit, boxed, labels=labels, complete=True)
        yield "Learning three complete photos of chess", timed(learn)[1]
        yield "Its guide", sum(guide)
        yield "Detecting in 40 others", timed(model.detect, chess.test)[1]
        yield "Learning the raccoons", timed(model.fit, raccoons.learn)[1]


def gpu_photos(data):
    pgmm.GrammarModel(features="dinov2").fit(sets.raccoons(data).learn[:15])  # compiles the kernels
    for jobs in JOBS:
        compared(partial(of_photos, data), jobs)
    print(f"The GPU held at most {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")


def gpu_chains(_):
    """A value and its gradient. The kernel keeps to the CPU, whatever the device."""
    program, leaves = handler.grammar_program(
        *handler.photos_of_a_hexagon(np.random.default_rng(0))
    )
    tasks = {"The grammar": lambda dp: handler.timed(Trace_ELBO(), dp(program), leaves)[0]}

    def of_series(given, dp):
        call = chains.value_and_gradient, Trace_ELBO, dp(partial(chains.chain, all_steps)), *given
        return quickest(3, partial(*call))[0]

    for length, states in (1000, 4), (100, 80), (100, 500):
        tasks[f"{length} steps of {states} states"] = partial(
            of_series, chains.planted(length, states)
        )
    with pgmm.using(device="cuda", jobs=2), own_threads():
        for task, seconds in tasks.items():
            row(task, seconds(ChainDP(backend="torch")), "The kernel", seconds(ChainDP()))


def fuller_table(rows=10_000, columns=5_000, in_a_row=1000):
    """Each row draws its columns from one of 64 distributions."""
    random = np.random.default_rng(0)
    groups = random.dirichlet(np.ones(columns), 64)
    return Table(coo_array(random.multinomial(in_a_row, groups[np.arange(rows) % 64])))


def of_table(table):
    model = pgmm.AspectModel(64, **GIVEN, max_steps=50, tolerance=1e-12)
    model.fit(planted_table(1000))  # loads the kernels
    task = f"50 steps on {table.shape[0]:,} × {table.shape[1]:,}, {table.counts.nnz:,} non-zeros"
    yield task, timed(model.fit, table)[1]


def gpu_pairs(_):
    for table, jobs in product([planted_table(ROWS // 4), fuller_table()], JOBS):
        compared(partial(of_table, table), jobs)
