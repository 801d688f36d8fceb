"""The review page: the keys that it takes, its time on a large run, and what its queue is worth.

python benchmarks/review.py DATA work/
"""

import argparse
import shutil
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import scene_sets as sets
from measuring import print_means, timed
from playwright.sync_api import sync_playwright

import pgmm
from pgmm.curation.index import Index
from pgmm.curation.store_file import read_store
from pgmm.detection.found import found_lines, read_found
from pgmm.features.images.files import digest_of
from pgmm.review.run import OpenRun

LABELLED, JUDGED, REJECTED, SIZES = 20, 50, 11, (200, 20_000)


def first_run(data, work, name, seed):
    """Without labels."""
    if not (folder := work / f"{name}-{seed}").exists():
        pgmm.discover(data / "niche" / name / "learn", folder, seed=seed)
    return folder


def copied(folder, name):
    shutil.rmtree(copy := folder.with_name(f"{folder.name}-{name}"), ignore_errors=True)
    return shutil.copytree(folder, copy)


def queues(data, work, seeds):
    """Photos are boxed from the truth and marked complete, by the edits that the page sends."""
    for name in "cards", "aquarium":
        root, truth = data / "niche" / name, sets.niche(data, name).truth
        by_key = {digest_of(photo): own for photo, own in truth.items()}
        for seed, order in ((seed, order) for seed in seeds for order in ("queue", "all")):
            opened = OpenRun(folder := copied(first_run(data, work, name, seed), order))
            with opened.view() as view:
                keys = [e["photo"]["key"] for e in view.photos(order, 0.5, len(truth))["tiles"]]
            keys = keys if order == "queue" else np.random.default_rng(seed).permutation(keys)
            for key in map(str, keys[:LABELLED]):
                for each in by_key[key]:
                    opened.edit("draw", {"photo": key, "box": each.box, "name": each.label})
                opened.edit("complete", {"photo": key, "items": []})
            model = pgmm.discover(root / "learn", folder, seed=seed).model
            found = pgmm.evaluate(model, root / "test", truth=root / "test.csv")["map50"]
            source = "the queue" if order == "queue" else "a random draw"
            yield f"{name}, mAP50 from {LABELLED} photos of {source}", 100 * found


def enlarged(folder, count):
    """A run of so many photos, which repeat the folder's under other digests."""
    records, large = read_found(folder / "found.jsonl"), copied(folder, count)
    (large / "photos").mkdir()
    every = []
    for number in range(count):
        record, path = records[number % len(records)], large / "photos" / f"{number}.jpg"
        path.write_bytes(content := Path(record.image).read_bytes() + b"%d" % number)
        every.append(replace(record, image=str(path), digest=digest_of(content)))
    (large / "found.jsonl").write_text(found_lines(every))
    Index.of(large)  # as discover does
    return large


@contextmanager
def visiting(folder):
    """The page, and the seconds from the command, and from its address, to the first tiles."""
    command = sys.executable, "-m", "pgmm", "review", folder, "--no-browser"
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                address, listening = server.stdout.readline().decode(), time.perf_counter()
                page.goto(address, wait_until="commit")
                page.wait_for_function("() => document.querySelector('figure:focus')")
                yield page, *(time.perf_counter() - each for each in (start, listening))
            finally:
                server.kill()


def next_photo(page, key):
    """Until its picture has loaded."""
    page.evaluate(
        "() => { window.shown = new Promise((done) => byId('pixels')"
        ".addEventListener('load', () => done(), { capture: true, once: true })); }"
    )
    page.keyboard.press(key)
    page.evaluate("shown")


def opening(data, work, seeds):
    folders = [enlarged(first_run(data, work, "aquarium", seeds[0]), count) for count in SIZES]
    names = "from the command", "from its address", "the next photo", "complete, and the next"
    for _ in seeds:
        times = []
        for folder in folders:
            (folder / "labels.json").unlink(missing_ok=True)
            with visiting(folder) as (page, *seconds):
                page.get_by_role("button", name="To label next").click()
                page.locator("#title", has_text="To label next").wait_for()
                page.wait_for_timeout(2000)  # for the tiles' pictures
                next_photo(page, "Enter")
                for key in "ArrowRight", "c":
                    seconds.append(median(timed(next_photo, page, key)[1] for _ in range(15)))
                times.append(seconds)
        for name, small, large in zip(names, *times, strict=True):
            yield f"Opening, {name}: milliseconds for {SIZES[0]} photos", 1000 * small
            yield (
                f"Opening, {name}: {SIZES[1]:,} photos over those, in percent",
                100 * large / small,
            )
    for folder in folders:
        shutil.rmtree(folder)


def keys(data, work, seeds):
    """From the page as it opens. The labels on the disk show that the right ones were rejected."""
    folder = enlarged(first_run(data, work, "aquarium", seeds[0]), SIZES[0])
    for seed in seeds:
        wrong = np.random.default_rng(seed).permutation(JUDGED) < REJECTED
        (folder / "labels.json").unlink(missing_ok=True)
        with visiting(folder) as (page, *_):
            pressed = ["x" if each else "a" for each in wrong]
            for key in pressed:
                page.keyboard.press(key)
            page.locator("figure.accepted, figure.rejected").nth(JUDGED - 1).wait_for()
        steps = read_store(folder).done
        saved = [e.rejected for s in steps for _, new in s.photos.values() for e in new.labels]
        assert saved == wrong.tolist()
        yield f"Keys to judge {JUDGED} objects, with {REJECTED} rejections", len(pressed)
    shutil.rmtree(folder)


def main():
    parts = {"keys": keys, "opening": opening, "queue": queues}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds niche/")
    parser.add_argument("work", type=Path, help="for the runs; it needs 2 GB")
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    warnings.simplefilter("ignore", pgmm.PgmmWarning)
    for name in given.only:
        print_means(parts[name](given.data.absolute(), given.work.absolute(), given.seeds))


if __name__ == "__main__":
    main()
