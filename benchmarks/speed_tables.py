"""The aspect model on one thread: a step against KL NMF, and a whole fit against batch LDA."""

import argparse
import warnings

import lda_peers
import numpy as np
import torch
from sklearn.decomposition import NMF
from tables import timed
from threadpoolctl import threadpool_limits

import pgmm
from pgmm.features import as_table

CLASSES, ROUNDS = 32, 7


def step_seconds(make, data, few, many):
    """The cost of a step, from the difference between a short and a long run of the estimator."""
    (short, first), (long, second) = (timed(make(steps).fit, data) for steps in (few, many))
    return (second - first) / (long.n_iter_ - short.n_iter_)


def aspects(steps):
    return pgmm.AspectModel(CLASSES, beta=0.8, smoothing=0.03, restarts=1, max_steps=steps)


def nmf(steps):
    return NMF(
        CLASSES, beta_loss="kullback-leibler", solver="mu", init="random", max_iter=steps, tol=0
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    table = as_table(parser.parse_args().table)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # the short runs do not converge
    with threadpool_limits(1):
        aspects(2).fit(table)  # loads the kernels
        rounds = [
            (step_seconds(aspects, table, 10, 210), step_seconds(nmf, table.counts, 5, 35))
            for _ in range(ROUNDS)
        ]
        ours, peer = np.median(rounds, 0)
        print(
            f"A step: {1e3 * ours:.2f} ms, NMF {1e3 * peer:.1f} ms: {peer / ours:.1f} times faster"
        )
        ours = np.median([timed(pgmm.AspectModel(CLASSES, seed=s).fit, table)[1] for s in range(3)])
        _, peer = timed(lda_peers.scikit_learn, table.counts, CLASSES)
        print(f"A default fit: {ours:.1f} s, LDA {peer:.1f} s: {peer / ours:.1f} times faster")


if __name__ == "__main__":
    main()
