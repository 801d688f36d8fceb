"""The sections of an object model's report."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from pgmm import plots
from pgmm._runtime.progress import Progress
from pgmm.detection.drawing import draw_objects
from pgmm.features.extraction import list_images
from pgmm.grammar.estimator import GrammarModel
from pgmm.plots.parses import REPORTED, Parse, reported_parses
from pgmm.plots.structure import aspect_title
from pgmm.reports.sections import Picture, Section, data_url, facts_section, picture

MOST_PHOTOS = 300
PARSES, PARSE_SIDE = 3, 360  # at each end of a category's ranking; pixels


def grammar_sections(
    model: GrammarModel, data: Any, seed: int, progress: Progress
) -> Iterator[Section]:
    """``seed`` chooses among the photos, if they are too many."""
    summary, photos = model.summary(), [] if data is None else list_images(data)
    chosen = np.sort(np.random.default_rng(seed).permutation(len(photos))[:MOST_PHOTOS])
    shown = [photos[number] for number in chosen]
    records = model.detect(shown, min_probability=0, masks=summary["ownership"], progress=progress)
    read = [record for record in records if record.error is None]
    found = sum(any(each.probability >= REPORTED for each in record.objects) for record in read)
    facts = {
        "Model": f"Grammar, learnt from {summary['photos']} photos",
        "Features": summary["features"],
        "Pose": summary["pose"],
        "Background": summary["background"],
        "Categories": summary["categories"],
        "Photos shown": photos and f"{len(read)} of {len(photos)}, with an object found in {found}",
    }
    yield facts_section(summary, facts)
    shares = (
        "An object shows one aspect. The shares are of the objects that the model learnt from."
        if summary["ownership"]
        else "A photo shows one aspect, or none. The shares are of the photos that it learnt "
        "from, and count a photo by its probability, even where that is too low to report it."
    )
    yield Section(
        "Graph",
        f"{shares} An aspect is all of its nodes, each placed by the two before it. Under a node "
        "is how often it is seen.",
        [picture(plots.and_or_graph(model))],
    )
    aspects = range(len(summary["aspects"]))
    outlined = any(model._fitted.detector.outline(aspect) is not None for aspect in aspects)
    yield Section(
        "Shapes",
        "A ring is a node's patch. Its shaded disc reaches two standard deviations of its place."
        + " The dashed line is the extent of the whole object." * outlined,
        [picture(plots.shape(model, aspect)) for aspect in aspects],
    )
    if shown:
        parts = []
        for aspect in sorted(
            {each.aspect for record in read for each in record.objects} & {*aspects}
        ):
            (figure := plots.patches(model, shown, aspect, records=records)).suptitle("")
            parts.append(picture(figure, True, [aspect_title(model, aspect)]))
        yield Section(
            "Parts",
            "Each column is one node, from the best photos down to the worst that show the object. "
            "A sound part looks alike all the way down. Grey means that there is no example.",
            parts,
        )
        every = reported_parses(model, shown, records)
        yield Section(
            "Best and weakest parses",
            "Of the objects that are reported for each category, the likeliest, and then those "
            "nearest to a probability of one half. Mistakes show first among the weakest.",
            parts=[
                _of_category(name, [each for each in every if each.found.category == number])
                for number, name in enumerate(summary["names"])
            ],
        )
    else:
        yield Section("Parts and parses", "Give photos after the model, and these are shown too.")
    yield Section(
        "Growth",
        "Each accepted structure, marked with its number of nodes. A line is one aspect as it grew "
        "on its own photos, and a square is all the aspects on all the photos.",
        [picture(plots.growth(model))],
    )
    yield Section(
        "Scores",
        "An object is reported to the right of the dashed line, where the probability is one half.",
        [picture(plots.scores(model, shown or None, records=records))],
    )


def _of_category(name: str, parses: Sequence[Parse]) -> Section:
    best = parses[: min(PARSES, (len(parses) + 1) // 2)]
    weakest = parses[len(best) :][-PARSES:]
    pictures = [*(_drawn("Best", each) for each in best), *(_drawn("Weakest", e) for e in weakest)]
    return Section(name, f"{len(parses) or 'None'} reported in these photos.", pictures)


def _drawn(which: str, parse: Parse) -> Picture:
    alone = replace(parse.seen.record, objects=[parse.found])
    pixels = draw_objects(parse.seen.pixels(), alone, parts=True, tags=False)
    zoom = PARSE_SIDE / max(pixels.shape[:2])
    size = max(round(zoom * pixels.shape[1]), 1), max(round(zoom * pixels.shape[0]), 1)
    content = cv2.imencode(
        ".jpg", cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)[..., ::-1]
    )[1]
    caption = f"{which}: {parse.found.probability:.2f}", os.path.basename(alone.image)
    return Picture(data_url("jpeg", content.tobytes()), *size, caption)
