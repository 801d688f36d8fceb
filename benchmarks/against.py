"""Compare this checkout's results and times with another's, such as a release's.

git worktree add ../release f4bbfa2
python benchmarks/against.py DATA ../release
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from caltech import numbered
from measuring import command
from safetensors.numpy import load_file

PGMM = "-m", "pgmm"
EXTRACT = """
import sys, numpy, safetensors.numpy, pgmm.features
with pgmm.using(jobs=1):
    found = pgmm.features.extract(sys.argv[1:-2], pgmm.features.Dinov2())
    photos = [each.features for each in found]
tokens = [photo.descriptor[numpy.lexsort(photo.position.T)] for photo in photos]
safetensors.numpy.save_file({"tokens": numpy.concatenate(tokens)}, sys.argv[-1])
"""


def tasks(data, work):
    """Each task's arguments, and the file that it writes."""
    training, test = (numbered(data / "caltech101", "Faces", 2, odd) for odd in (1, 0))
    found = {"extract-dinov2": (("-c", EXTRACT, *test), work / "tokens.safetensors")}
    for features in "sift", "dinov2":
        model, lines = work / f"{features}.pgmm", work / f"{features}.jsonl"
        found[f"learn-{features}"] = (*PGMM, "learn", *training, "--features", features), model
        found[f"detect-{features}"] = (*PGMM, "detect", model, *test, "--min-probability", 0), lines
    fit = *PGMM, "dyads", "fit", data / "cranfield/train.csv", "-k", 32, "--model"
    for kind in "aspect", "one-sided", "two-sided", "hierarchical":
        found[f"fit-{kind}"] = (*fit, kind), work / f"{kind}.pgmm"
    return found


def numbers(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers(part)]
    return [] if isinstance(value, str) else [value]


def content(path):
    if path.suffix != ".jsonl":
        return load_file(path)
    lines = path.read_text().splitlines()
    return {n: np.array(numbers(json.loads(line)), float) for n, line in enumerate(lines)}


def difference(ours, theirs):
    """The largest, as a share of its array's or its line's largest number. Tokens' is by norm."""
    if {k: v.shape for k, v in ours.items()} != {k: v.shape for k, v in theirs.items()}:
        return np.inf
    if "tokens" in ours:
        own, other = (side["tokens"].astype(float) for side in (ours, theirs))
        return np.linalg.norm(own - other) / np.linalg.norm(other)
    filled = ((ours[k], v) for k, v in theirs.items() if v.size)
    return max(abs(own - v).max() / max(abs(v).max(), 1e-300) for own, v in filled)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds caltech101/ and cranfield/")
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--this", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--tasks", nargs="+", help="such as learn-sift detect-sift; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="the first also compiles")
    parser.add_argument("--cpu", action="store_true", help="CPU seconds, for a shared machine")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        sides = {given.this: Path(work, "this"), given.other: Path(work, "other")}

        def run(checkout, task):
            words, output = tasks(given.data, cache := sides[checkout])[task]
            shutil.rmtree(cache / "features", ignore_errors=True)
            variables = {"PYTHONPATH": str(checkout.resolve()), "PGMM_CACHE": str(cache)}
            before = sum(os.times()[2:4])
            seconds, _ = command("-P", *words, "-o", output, **variables)
            return sum(os.times()[2:4]) - before if given.cpu else seconds

        print("| Task | Seconds | The other's | Ratio | Largest difference |")
        for task in given.tasks or tasks(given.data, Path(work)):
            rounds = [[run(checkout, task) for checkout in sides] for _ in range(given.rounds)]
            ours, theirs = np.min(rounds, 0)
            gap = difference(*(content(tasks(given.data, own)[task][1]) for own in sides.values()))
            print(f"| {task} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {gap:.1e} |")


if __name__ == "__main__":
    main()
