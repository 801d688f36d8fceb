"""The paper's experiments on Caltech-101, beside its figures and two peers, as Markdown.

A cell is the mean over the seeds, with the standard deviation between them.
Each result is kept in the working folder, so a run that is stopped goes on where it was. Delete the
folder after a change to pgmm. Several runs with other options may share one.
"""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from ablation import STEPS
from caltech import CATEGORIES, OTHER_TEN, argument_parser, large_categories
from experiments import Experiments, NotRunError

ACCURACY = "equal_error_accuracy"
FEATURES = "sift", "dinov2"
PEERS = "words", "neighbours"
ASYMMETRIC = "chair", "grand_piano", "rooster", "stapler", "wheelchair"
UNSEEDED = "neighbours", "constant"
TITLES = {
    "sift": "SIFT",
    "dinov2": "DINOv2",
    "paper": "`--preset paper`",
    "words": "Words + SVM",
    "neighbours": "Neighbours",
}
# The paper's Tables II, III, V and VI.
TABLE_II = dict(
    zip(
        CATEGORIES + OTHER_TEN,
        (97.7, 92.9, 91.8, 90.9, 90.9, 96.3, 90.9, 92.1, 94.9, 90.5, 93.6, 92.4, 84.6),
        strict=True,
    )
)
TABLE_III = dict(zip(CATEGORIES, (96.3, 98.6, 91.5), strict=True))
TABLE_V = dict(
    zip(CATEGORIES, ((97.8, 98.3, 97.7), (93.7, 93.2, 93.0), (92.1, 90.5, 90.2)), strict=True)
)
TABLE_VI = dict(zip((*CATEGORIES, ACCURACY), (84.0, 82.7, 87.3, 84.7), strict=True))


def figure(experiment, *arguments, key=ACCURACY):
    """A percentage, as a function of the column."""
    return lambda column: 100 * experiment(column, *arguments)[key]


def mean(figures):
    figures = [*figures]
    return lambda column: np.mean([each(column) for each in figures])


def accuracy_of(run, name):
    def cell(column):
        result = run.peer(column, name) if column in PEERS else run.category(column, name)
        return 100 * result[ACCURACY]

    return cell


def table_ii(run):
    for name, papers in TABLE_II.items():
        yield name, papers, accuracy_of(run, name)
    yield "Mean of the last ten", 91.7, mean(accuracy_of(run, name) for name in OTHER_TEN)


def on_campus(run):
    for name, papers in TABLE_II.items():
        yield name, papers, figure(run.on_campus, name)
    for title, papers, names in ("first three", 94.1, CATEGORIES), ("last ten", 91.7, OTHER_TEN):
        yield f"Mean of the {title}", papers, mean(figure(run.on_campus, n) for n in names)
        control = mean(figure(run.campus_control, name) for name in names)
        yield "The same, with positives as grey and small", None, control


def ablation(run):
    """On the ten small categories and the paper's negatives. A row keeps the changes above it."""
    steps = {title: f"step{number}" for number, title in enumerate(STEPS, 1)}
    for title, variant in {TITLES["paper"]: "paper", **steps, "The defaults": "sift"}.items():
        cell = mean(figure(run.on_campus, name) for name in OTHER_TEN)
        yield title, None, lambda _, cell=cell, variant=variant: cell(variant)


def categories(run):
    names = large_categories(run.data)
    for name in names:
        yield name, TABLE_II.get(name), accuracy_of(run, name)
    yield f"Mean of the {len(names)}", 87.6, mean(accuracy_of(run, name) for name in names)


def placement(run):
    def row(key, experiment, guess, name):
        def cell(column):
            constant = column == "constant"
            return 100 * (
                run.constant_guess(name)[guess] if constant else experiment(column, name)[key]
            )

        return cell

    for name in CATEGORIES:
        yield (
            f"Localisation, {name}",
            TABLE_III[name],
            row("localisation", run.category, "localisation", name),
        )
    yield (
        "CorLoc, mean",
        None,
        mean(row("corloc", run.category, "corloc", name) for name in CATEGORIES),
    )
    scattered = {name: row("corloc", run.scattered, "scattered", name) for name in CATEGORIES}
    for name, cell in scattered.items():
        yield f"CorLoc when scattered, {name}", None, cell
    yield "CorLoc when scattered, mean", None, mean(scattered.values())


def threshold(run):
    groups = {"the three": CATEGORIES, "all": sorted({*OTHER_TEN, *large_categories(run.data)})}
    for label, names in groups.items():
        for key in "objects_found", "backgrounds_flagged":
            title = f"{key.replace('_', ' ').capitalize()}, mean of {label}"
            yield title, None, mean(figure(run.category, name, key=key) for name in names)


def objects(run):
    for title, experiment, key in (
        ("Mirrored objects found", run.mirrored, "objects_found"),
        ("Both of two pasted objects found", run.instances, "centred"),
        ("The same, each with an IoU of 0.5", run.instances, "both"),
        ("A lone object reported with another", run.instances, "doubled"),
    ):
        yield title, None, mean(figure(experiment, name, key=key) for name in CATEGORIES)


def few(run):
    for name in CATEGORIES:
        yield f"{name}, from ten photos", None, figure(run.few, name, 10)


def both_ways(run):
    for title, experiment in ("One way", run.category), ("Both ways", run.both_ways):
        yield title, None, mean(figure(experiment, name) for name in ASYMMETRIC)


def rotation(run):
    yield "Faces, rotated", 96.3, figure(run.turned, False)
    yield "Faces, rotated and scaled", 96.3, figure(run.turned, True)


def noise(run, counts=(0, 100)):
    for name, papers in TABLE_V.items():
        for count in counts:
            cell = figure(run.noisy, name, count) if count else accuracy_of(run, name)
            yield f"{name} with {count} backgrounds", papers[count // 50], cell


def hybrid(run):
    for key, papers in TABLE_VI.items():
        title = "all three" if key == ACCURACY else key
        yield f"Accuracy on {title}", papers, figure(run.hybrid, key=key)
    yield "Purity", None, figure(run.hybrid, key="purity")
    yield "Categories found", None, lambda column: run.hybrid(column)["categories"]


def shapes(run):
    for name in CATEGORIES:
        for title, experiment in ("plain", run.category), ("cropped", run.shape_control):
            yield f"{name}, {title}", None, figure(experiment, name)


def small(run):
    """A quick check: the ten small categories alone."""
    yield "Mean accuracy", None, mean(figure(run.category, name) for name in OTHER_TEN)
    yield from reliability(run, OTHER_TEN)


def reliability(run, only=None):
    """Over all the categories, with objects and backgrounds weighted alike."""

    def share(low, high, column):
        names, counts = only or sorted({*OTHER_TEN, *large_categories(run.data)}), np.zeros(2)
        for result in (run.category(column, name) for name in names):
            parts = np.split(np.array(result["probabilities"]), [result["positives"]])
            counts += [np.mean((low <= p) & (p < high)) for p in parts]
        return 100 * counts[0] / counts.sum()

    edges = 0, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1
    for low, high in pairwise(edges):
        yield f"{low} to {high}", None, partial(share, low, high + (high == 1))


EVERY = (*FEATURES, *PEERS)
TABLES = {
    "table-ii": (table_ii, EVERY),
    "campus": (on_campus, ("sift", "paper")),
    "ablation": (ablation, ("sift",)),
    "categories": (categories, EVERY),
    "placement": (placement, (*FEATURES, "constant")),
    "threshold": (threshold, FEATURES),
    "reliability": (reliability, FEATURES),
    "small": (small, FEATURES),
    "objects": (objects, FEATURES),
    "both-ways": (both_ways, ("sift",)),
    "few": (few, FEATURES),
    "rotation": (rotation, FEATURES),
    "noise": (noise, FEATURES),
    "hybrid": (hybrid, FEATURES),
    "shapes": (shapes, FEATURES),
}


def _text(cells, column):
    try:
        values = [cell(column) for cell in cells[: 1 if column in UNSEEDED else None]]
    except NotRunError:
        return "not run"
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if values[1:] else "")


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path, help="the working folder")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--columns", nargs="+", choices=(*EVERY, "paper", "constant"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="use training photos only")
    parser.add_argument("--print", action="store_true", help="run nothing; print what is there")
    options = parser.parse_args()
    folder = options.folder / "validation" if options.validate else options.folder
    runs = [
        Experiments(options.data, folder, options.validate, not options.print, seed)
        for seed in options.seeds
    ]
    for name in options.tables:
        rows, columns = TABLES[name]
        columns = [each for each in columns if each in (options.columns or columns)]
        lines = [[name, "Paper", *(TITLES.get(each, "Constant guess") for each in columns)]]
        lines.append(["---"] * len(lines[0]))
        for row in zip(*map(rows, runs), strict=True):
            (title, papers, _), cells = row[0], [cell for _, _, cell in row]
            lines.append([title, str(papers or ""), *(_text(cells, each) for each in columns)])
        print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


if __name__ == "__main__":
    main()
