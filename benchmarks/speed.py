"""Learning and detection on the Caltech faces, against OpenCV's own SIFT in the same run."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
from caltech import argument_parser, split

import pgmm
from pgmm.features import KadirBradySift
from pgmm.features.photos import read_photo
from pgmm.features.working import working_image
from pgmm.models import TripletFactor


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    training, positives, _ = split(argument_parser(__doc__).parse_args().data, "Faces", False)
    greys = [working_image(read_photo(p), KadirBradySift.pixels)[0] for p in training]
    threads, sift = cv2.getNumThreads(), cv2.SIFT.create()
    cv2.setNumThreads(1)
    peer = seconds(lambda: [sift.detectAndCompute(grey, None) for grey in greys]) / len(greys)
    cv2.setNumThreads(threads)
    print("| Task | Seconds | Times OpenCV's SIFT on the same photos |\n|---|---|---|")

    def report(task: str, taken: float, photos: int) -> None:
        print(f"| {task} | {taken:.3g} | {taken / (peer * photos):.1f} |", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "faces.pgmm")
        command = [sys.executable, "-m", "pgmm", "learn", *map(str, training), "-o", str(path)]
        environment = {**os.environ, "PGMM_CACHE": folder}

        def learn() -> None:
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

        report("`pgmm learn`, first run ever (compiles the kernels)", seconds(learn), len(training))
        Path(folder, "features").rename(Path(folder, "used"))
        report("`pgmm learn`, features not cached", seconds(learn), len(training))
        model = pgmm.load(path)

    photos = [read_photo(path) for path in positives]
    model.detect(photos[:2])
    alone = seconds(lambda: [model.detect(photo) for photo in photos])
    report("`detect`, one photo a call, features included", alone / len(photos), 1)
    report("`detect`, a photo in a batch", seconds(lambda: model.detect(photos)) / len(photos), 1)

    model.detect(training)  # caches the features
    even = TripletFactor(lambda a, b, c: -0.5 * (a.log_size - 2 * b.log_size + c.log_size) ** 2)
    for task, factors in (("`fit`", None), ("`fit` with a user's triplet factor", {"even": even})):
        taken = seconds(lambda own=factors: pgmm.GrammarModel(factors=own).fit(training))
        report(f"{task}, features cached", taken, len(training))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"\nPeak memory of `pgmm learn`: {peak:.2f} GB")


if __name__ == "__main__":
    main()
