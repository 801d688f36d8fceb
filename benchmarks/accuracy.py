"""Equal-error accuracy and localisation on Caltech-101, with controls for the data's leaks."""

import time
from pathlib import Path

import numpy as np
from caltech import CATEGORIES, argument_parser, split

import pgmm
from pgmm.features.attributed import Array
from pgmm.features.photos import decode, read_bytes
from pgmm.grammar.boxes import Boxes
from pgmm.grammar.evaluation import placement
from pgmm.inference.grammar_em import EM_DP, grammar_posterior

COLUMNS = (
    "Category | Nodes | Accuracy | Shape control | Localisation | Centre pixel | CorLoc "
    "| Constant box | Found | Flagged | Repeats | Learning"
)


def cropped_like(photos: list[Path], shapes: list[Path]) -> list[Array]:
    """Each photo's middle, cut to the proportions of one of ``shapes``."""
    crops = []
    for number, photo in enumerate(photos):
        pixels = decode(read_bytes(photo))
        wanted = np.array(decode(read_bytes(shapes[number % len(shapes)])).shape[:2])
        height, width = (wanted * (pixels.shape[:2] / wanted).min()).round().astype(int)
        top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
        crops.append(pixels[top : top + height, left : left + width])
    return crops


def constant_guess(boxes: Boxes, training: list[Path], positives: list[Path]) -> dict[str, float]:
    """Localisation of the centre pixel, and CorLoc of the training photos' mean box."""

    def size(photo: Path) -> Array:
        return np.tile(decode(read_bytes(photo)).shape[1::-1], 2)

    mean = np.mean([np.array(boxes.find(str(photo))) / size(photo) for photo in training], 0)
    pairs = []
    for photo in positives:
        width, height, *_ = extent = size(photo)
        centre, pose = pgmm.Part(0, width / 2, height / 2, 1), pgmm.Pose(0, 0, 1, 0)
        guess = pgmm.DetectedObject(0, 0, 0, 1, tuple(mean * extent), pose, [centre])
        if box := boxes.find(str(photo)):
            pairs.append((pgmm.Detection(str(photo), objects=[guess]), box))
    return placement(pairs)


def repeated_share(model: pgmm.GrammarModel, photos: list[Path]) -> float:
    """The share of matches whose feature an earlier node of the same best parse has taken."""
    posterior = grammar_posterior(model.grammar_, model.parameters_, model.scenes(photos), EM_DP)
    matched = posterior.parse(posterior.aspect_log_weights()[:, :-1].argmax(1))
    distinct = sum(len(parse[parse >= 0].unique()) for parse in matched)
    return 1 - distinct / int((matched >= 0).sum())


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--categories", nargs="+", default=CATEGORIES)
    parser.add_argument("--validate", action="store_true", help="use training photos only")
    parser.add_argument("--save", type=Path, help="a folder for the models")
    for name in ("--preset", "--pose", "--background"):
        parser.add_argument(name)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    settings = {name: getattr(options, name) for name in ("preset", "pose", "background", "seed")}

    print(f"| {COLUMNS} |\n|{'---|' * (COLUMNS.count('|') + 1)}")
    for category in options.categories:
        training, positives, negatives = split(options.data, category, options.validate)
        start = time.perf_counter()
        model = pgmm.GrammarModel(**settings).fit(training)
        seconds = time.perf_counter() - start
        if options.save:
            model.save(options.save / f"{category}.pgmm")
        boxes = options.data / "boxes.csv" if category in CATEGORIES else None
        found = pgmm.evaluate(model, positives, negatives, boxes)
        control = pgmm.evaluate(model, positives, cropped_like(negatives, positives))
        guess = constant_guess(Boxes(boxes), training, positives) if boxes else {}
        shares = [
            found["equal_error_accuracy"],
            control["equal_error_accuracy"],
            *(
                figures.get(name)
                for name in ("localisation", "corloc")
                for figures in (found, guess)
            ),
            found["objects_found"],
            found["backgrounds_flagged"],
            repeated_share(model, positives),
        ]
        nodes = " + ".join(str(aspect["nodes"]) for aspect in model.summary()["aspects"])
        cells = ["" if share is None else f"{100 * share:.1f}" for share in shares]
        print(f"| {category} | {nodes} | {' | '.join(cells)} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
