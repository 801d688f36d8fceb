"""The parts of speed.py that fit the aspect model. Peers have one thread, and so has pgmm."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import lda_peers
import numpy as np
import pandas as pd
from measuring import apart, command, quickest, row, timed
from scipy.sparse import coo_array
from sklearn.decomposition import NMF
from tables import by_row, perplexity, train_and_test
from threadpoolctl import threadpool_limits

import pgmm
from pgmm.features import Table

CLASSES, ROUNDS = 32, 7
TOPICS, TARGET = 128, 1.01 * 533  # tomotopy's averaged perplexity is 533
ROWS, COLUMNS, IN_A_ROW = 200_000, 100_000, 50
GIVEN = {"beta": 0.8, "smoothing": 0.03, "restarts": 1}

warnings.simplefilter("ignore")  # the short runs do not converge


def step_seconds(make, data, few, many):
    """The cost of a step, from the difference between a short and a long run of the estimator."""
    (short, first), (long, second) = (timed(make(steps).fit, data) for steps in (few, many))
    return (second - first) / (long.n_iter_ - short.n_iter_)


def aspects(steps):
    return pgmm.AspectModel(CLASSES, **GIVEN, max_steps=steps)


def nmf(steps):
    return NMF(
        CLASSES, beta_loss="kullback-leibler", solver="mu", init="random", max_iter=steps, tol=0
    )


def steps(data):
    table = train_and_test(data / "cranfield")[0]
    with threadpool_limits(1), pgmm.using(jobs=1):
        aspects(2).fit(table)  # loads the kernels
        rounds = [
            (step_seconds(aspects, table, 10, 210), step_seconds(nmf, table.counts, 5, 35))
            for _ in range(ROUNDS)
        ]
        ours, peer = np.median(rounds, 0)
        row(f"A step of aspect EM, K = {CLASSES}", ours, "scikit-learn's KL NMF", peer)
        ours = np.median([timed(pgmm.AspectModel(CLASSES, seed=s).fit, table)[1] for s in range(3)])
        _, peer = timed(lda_peers.scikit_learn, table.counts, CLASSES)
        row("A whole fit, with tuning", ours, "scikit-learn's LDA, 60 steps", peer)


def topics(data):
    """pgmm is given the settings that it tunes on the training table."""
    train, test = train_and_test(data / "cranfield")
    with threadpool_limits(1), pgmm.using(jobs=1):
        settings = pgmm.AspectModel(TOPICS).fit(train).settings_
        for count in range(10, 500, 10):
            model = pgmm.AspectModel(TOPICS, **settings, restarts=1, max_steps=count)
            if model.fit(train).perplexity(test) <= TARGET:
                break
        else:
            raise SystemExit(f"pgmm does not reach a perplexity of {TARGET}")
        [ours] = quickest(5, partial(model.fit, train))
        _, usual = timed(lda_peers.tomotopy, train.counts, TOPICS)
        sweeps, least = _first_within(train, test)
    task = f"Cranfield to a perplexity of {TARGET:.0f}, K = {TOPICS} ({count} steps)"
    row(task, ours, "tomotopy, 1,000 sweeps", usual)
    row("The same", ours, f"tomotopy, stopped there too ({sweeps} sweeps)", least)


def _first_within(train, test, gap=10):
    """tomotopy's sweeps and seconds, until the mean of the later half of its samples is there."""
    model, samples, sweeping = lda_peers.tomotopy_model(train.counts, TOPICS), [], 0.0
    for sweeps in range(gap, 1001, gap):
        sweeping += timed(model.train, gap, workers=1)[1]
        samples.append(timed(lda_peers.tomotopy_sample, model, train.shape))
        later, reading = zip(*samples[len(samples) // 2 :], strict=True)
        if perplexity(by_row(sum(later)), test.counts) <= TARGET:
            return sweeps, sweeping + sum(reading)
    raise SystemExit(f"tomotopy does not reach a perplexity of {TARGET}")


def planted_pairs(rows):
    """Each row has distinct columns, most of them from one of 64 overlapping groups."""
    random = np.random.default_rng(0)
    gaps = random.geometric(np.geomspace(0.1, 3e-4, IN_A_ROW), (rows, IN_A_ROW))
    y = (gaps.cumsum(1) + random.integers(64, size=(rows, 1)) * (COLUMNS // 64)) % COLUMNS
    x = np.arange(rows).repeat(IN_A_ROW)
    return pd.DataFrame({"x": x, "y": y.ravel(), "count": random.geometric(0.7, len(x))})


def planted_table(rows):
    x, y, count = planted_pairs(rows).to_numpy().T
    return Table(coo_array((count, (x, y)), (rows, COLUMNS)))


def _write_pairs(path, rows):
    planted_pairs(rows).to_csv(path, index=False)


def _fit_in_memory():
    table, runs = planted_table(ROWS // 4), {2: [], 1: []}
    model, scores = pgmm.AspectModel(64, **GIVEN, max_steps=50), set()
    aspects(2).fit(planted_table(1000))
    for jobs in 2, 1, 2, 1:
        with pgmm.using(jobs=jobs):
            main, whole = time.thread_time(), time.process_time()
            seconds = timed(model.fit, table)[1]
        runs[jobs].append((seconds, (time.thread_time() - main) / (time.process_time() - whole)))
        scores.add(model.score(table))
    if len(scores) > 1:
        raise SystemExit(f"the number of jobs changed the result: {scores}")
    return *min(runs[2]), min(runs[1])[0]


def pair_jobs(data):
    (two, serial, one), peak = apart(_fit_in_memory)
    task = f"`fit` on {ROWS // 4:,} rows, two jobs ({serial:.0%} of the CPU time is serial)"
    row(task, two, "One job", one, peak)


def many_pairs(data):
    """From a CSV file, with given settings and at most 50 steps."""
    options = [word for name, value in GIVEN.items() for word in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as folder:
        path, runs = Path(folder, "pairs.csv"), []
        for rows in 1000, ROWS // 10, ROWS:  # the first compiles the kernels
            apart(_write_pairs, path, rows)
            fit = "dyads", "fit", path, "-o", Path(folder, "model"), "-k", 64, "--max-steps", 50
            runs.append(command("-m", "pgmm", *fit, *options))
    _, few, many = runs
    task = f"`pgmm dyads fit`, {ROWS:,} × {COLUMNS:,}, 10 million non-zeros, K = 64"
    row(task, many[0], f"A tenth of the rows ({few[1]:.2f} GB)", few[0], many[1])
