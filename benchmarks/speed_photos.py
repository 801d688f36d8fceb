"""The parts of speed.py that learn and detect faces. The peer is OpenCV's own SIFT."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import scene_sets as sets
from caltech import numbered
from measuring import command, quickest, row, timed

import pgmm
from pgmm.features import KadirBradySift
from pgmm.features.images.files import read_photo
from pgmm.features.images.frames import working_image

FACES, OPENCV = 250, "OpenCV's SIFT, one thread"
EXTRACT = """
import sys
from pgmm.features import Dinov2
from pgmm.features.extraction import extract
sum(1 for _ in extract(sys.argv[1], Dinov2()))
"""


def faces(data):
    return numbered(data / "caltech101", "Faces")


def opencv(photos):
    """A function that runs the peer on these pixels, at pgmm's working size."""
    greys = [working_image(photo, KadirBradySift.pixels)[0] for photo in photos]
    cv2.setNumThreads(1)
    return lambda: [cv2.SIFT.create().detectAndCompute(grey, None) for grey in greys]


def learn(photos, cache, *options, cached=False):
    """The command's seconds and peak."""
    if not cached:
        shutil.rmtree(Path(cache, "features"), ignore_errors=True)
    output = Path(cache, "model.pgmm")
    return command("-m", "pgmm", "learn", *photos, "-o", output, *options, PGMM_CACHE=cache)


def start(data):
    lines = ("-m", "pgmm", "--help"), ("-c", "import typer")
    ours, peer = quickest(10, *(partial(command, *line) for line in lines))
    row("`pgmm --help`", ours, "`import typer`", peer)
    with tempfile.TemporaryDirectory() as folder:
        thing, topics, found = (Path(folder, name) for name in ("thing", "topics", "found.jsonl"))
        photos, outputs = faces(data)[:40], (Path(folder, f"set {n}") for n in range(100))
        pgmm.GrammarModel().fit(photos).save(thing)
        pgmm.AspectModel(32).fit(data / "cranfield" / "train.csv").save(topics)
        command("-m", "pgmm", "detect", thing, *photos[:5], "-o", found)
        tasks = {
            "`pgmm info`": lambda: ("info", thing),
            "`pgmm dyads top`": lambda: ("dyads", "top", topics),
            "`pgmm categories`": lambda: ("categories", thing),
            "`pgmm export`, five photos": lambda: ("export", found, "-o", next(outputs)),
            "`pgmm detect`, one photo": lambda: ("detect", thing, photos[0]),
        }
        runs = (lambda words=words: command("-m", "pgmm", *words()) for words in tasks.values())
        *ours, peer = quickest(5, *runs, partial(command, "-c", "import torch, pyro"))
    for name, seconds in zip(tasks, ours, strict=True):
        row(name, seconds, "`import torch, pyro`", peer)


def demo(_):
    with tempfile.TemporaryDirectory() as cache:
        line, seconds = ("-m", "pgmm", "demo", "-o", Path(cache, "demo")), []
        for _ in range(2):
            shutil.rmtree(Path(cache, "features"), ignore_errors=True)
            seconds.append(command(*line, PGMM_CACHE=cache)[0])
        seconds.append(command(*line, PGMM_CACHE=cache)[0])
    row("The first `pgmm demo`", seconds[0], "One with its kernels cached", seconds[1])
    row("The same", seconds[0], "One with its features cached too", seconds[2])


def detection(data):
    model = pgmm.GrammarModel().fit(faces(data)[:FACES])
    photos = [*map(read_photo, faces(data)[FACES : FACES + 100])]
    peer = opencv(photos)

    def batch(jobs):
        with pgmm.using(jobs=jobs):
            model.detect(photos)

    def singly():
        with pgmm.using(jobs=1):
            [*map(model.detect, photos)]

    def peer_twice():
        with ThreadPoolExecutor(2) as pool:
            [*pool.map(lambda _: peer(), range(2))]

    seconds = quickest(3, singly, partial(batch, 1), partial(batch, 2), peer, peer_twice)
    alone, one, two, theirs, twice = np.divide(seconds, len(photos))
    row("`detect`, one photo a call, one thread", alone, OPENCV, theirs)
    row("`detect`, a photo of a batch, one thread", one, OPENCV, theirs)
    row("The same, two jobs", two, "One job", one)
    row("Control: OpenCV's SIFT on two threads", twice / 2, "One thread", theirs)


def learning(data):
    photos = faces(data)[:FACES]
    peer = opencv(map(read_photo, photos))
    with tempfile.TemporaryDirectory() as cache:
        first = learn(photos, cache)
        rounds = [
            [learn(photos, cache, "--jobs", jobs) for jobs in (2, 1)] + [timed(peer)[1]]
            for _ in range(2)
        ]
        two, one, theirs = map(min, zip(*rounds, strict=True))
        again = learn(photos, cache, cached=True)
    row(f"`pgmm learn`, {FACES} faces, features not cached", two[0], OPENCV, theirs, two[1])
    row("The same, against one job", two[0], "One job", one[0])
    row("The same, features cached", again[0], OPENCV, theirs, again[1])
    row("The same, first run, which compiles", first[0], OPENCV, theirs, first[1])


def everyday(data):
    """With DINOv2. The whole of a task is its extraction, and then the rest from the cache."""
    learning, test, seconds = data / "voc2007/learn", data / "voc2007/test", {}
    with tempfile.TemporaryDirectory() as cache:
        learn(faces(data)[:20], cache, "--features", "dinov2")  # compiles the kernels
        for task, folder, words in (
            ("learn", learning, (learning, "--features", "dinov2", "-o", Path(cache, "model"))),
            ("detect", test, (Path(cache, "model"), test)),
        ):
            extraction, _ = command("-c", EXTRACT, folder, PGMM_CACHE=cache)
            rest, peak = command("-m", "pgmm", task, *words, PGMM_CACHE=cache)
            row(f"`pgmm {task}` on VOC", extraction + rest, "Extraction alone", extraction, peak)
            seconds[task] = extraction + rest
        boxes = sets.drawn_boxes(sets.voc(data), 1, 0)
        lines = (",".join(map(str, (each.image, each.name, *each.box))) for each in boxes)
        Path(cache, "boxes.csv").write_text("\n".join(["image,label,x0,y0,x1,y1", *lines]))
        options = "--start", Path(cache, "model"), "--labels", Path(cache, "boxes.csv")
        again, peak = learn([learning], cache, *options, cached=True)
        row("Learning again, with 20 boxes", again, "The first run", seconds["learn"], peak)


def discovery(data):
    photos = sorted(data.glob("voc2007/*/*.jpg"))
    with tempfile.TemporaryDirectory() as cache:
        runs = []
        for some in photos[::10], photos:
            shutil.rmtree(Path(cache, "features"), ignore_errors=True)
            output = Path(cache, str(len(some)))
            runs.append(command("-m", "pgmm", "discover", *some, "-o", output, PGMM_CACHE=cache))
    (few, peak), many = runs
    row(f"`pgmm discover`, {len(photos)} photos", many[0], f"A tenth ({peak:.2f} GB)", few, many[1])


def many_photos(data):
    """Random crops make 4,000 distinct photos of the 435 faces."""
    pixels, random = [cv2.imread(str(path)) for path in faces(data)], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as cache:
        photos = [Path(cache, f"{number:04}.jpg") for number in range(4000)]
        for number, path in enumerate(photos):
            photo = pixels[number % len(pixels)]
            (top, left), (low, right) = (random.uniform(0, 0.1, (2, 2)) * photo.shape[:2]).astype(
                int
            )
            cv2.imwrite(str(path), photo[top : -low - 1, left : -right - 1])
        del pixels
        learn(photos[:20], cache)  # compiles the kernels
        few, many = learn(photos[:400], cache), learn(photos, cache)
    row("`pgmm learn`, 4,000 photos", many[0], f"400 photos ({few[1]:.2f} GB)", few[0], many[1])
