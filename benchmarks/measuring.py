"""Seconds and peak memory, of a function or of a command, and the rows that report them."""

import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean

GB = 1e9 if sys.platform == "darwin" else 1e9 / 1024  # in the units of ru_maxrss


def timed(function, *args, **kwargs):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def quickest(rounds, *functions):
    """The least seconds of each. They take turns, so a busy spell slows all of them."""
    seconds = [[timed(function)[1] for function in functions] for _ in range(rounds)]
    return [*map(min, zip(*seconds, strict=True))]


def apart(function, *args):
    """The result of a call in a new process, and its peak in GB, which is at least this one's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()


def _with_peak(function, *args):
    return function(*args), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / GB


def command(*words, **variables):
    """The seconds and the peak GB of ``python WORDS``."""
    line, start = [sys.executable, *map(str, words)], time.perf_counter()
    with subprocess.Popen(
        line, env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        messages, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(messages.decode())
    return time.perf_counter() - start, usage.ru_maxrss / GB


def spread(values, digits=3):
    """The mean, and then the least and the most if there are several."""
    mean, least, most = (f"{f(values):.{digits}f}" for f in (fmean, min, max))
    return f"{mean} ({least} to {most})" if len(values) > 1 else mean


def print_means(figures, *first):
    """Print a line for each name among the pairs of name and value: the mean, then each value."""
    rows = defaultdict(list)
    for figure, value in figures:
        rows[figure].append(value)
    for figure, values in rows.items():
        each = ", ".join(f"{value:.1f}" for value in values)
        print(f"| {' | '.join([*first, figure])} | {fmean(values):.1f} | {each} |", flush=True)


def row(task, seconds, peer, peers_seconds, peak=None):
    """Print a line of the table."""
    ratio = seconds / peers_seconds
    words = f"{ratio:.2f} times as long" if ratio > 1 else f"{1 / ratio:,.2f} times faster"
    cells = (
        task,
        f"{seconds:.3g}",
        peer,
        f"{peers_seconds:.3g}",
        words,
        f"{peak:.2f}" if peak else "",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
