"""What keeping only each node's best candidates costs on real photos, in likelihood and accuracy.

The models are those in the working folder of paper.py.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from caltech import CATEGORIES, argument_parser, split
from measuring import print_means

import pgmm
from pgmm.detection.evaluation import classification
from pgmm.grammar.keypoint_detector import photo_scores, view_scores
from pgmm.inference import Pursuit
from pgmm.inference.grammar.em import EM_DP, grammar_posterior
from pgmm.inference.handlers.chain.handler import CANDIDATES
from pgmm.models.grammar.scenes import Scenes


def scores(
    model: pgmm.GrammarModel, scenes: Scenes, candidates: int | None, beam: float | None = None
) -> np.ndarray:
    dp = replace(EM_DP, candidates=candidates, beam=beam)
    posterior = grammar_posterior(model.grammar_, model.parameters_, scenes, dp)
    return photo_scores(view_scores(model.grammar_, model.parameters_, posterior).flatten(1))


def figures(model, positives, negatives, counts):
    scores(model, positives[:2], 2)  # compiles the kernels
    for count, beam in [*((n, None) for n in counts), (CANDIDATES, Pursuit().dp.beam)]:
        start, kept = time.perf_counter(), f"{count}, with the beam" if beam else count
        groups = [scores(model, each, count, beam) for each in (positives, negatives)]
        seconds = time.perf_counter() - start
        found = classification(*([pgmm.Detection("", score=s) for s in own] for own in groups))
        yield f"{kept} | score of positives", groups[0].mean()
        yield f"{kept} | accuracy", 100 * found["equal_error_accuracy"]
        yield f"{kept} | ms a photo", 1000 * seconds / (len(positives) + len(negatives))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--candidates", nargs="+", type=int, default=[4, 8, 16, 32])
    parser.add_argument(
        "--unpruned", type=int, default=0, help="faces to score unpruned; minutes each"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print("| Category | Candidates | Figure | Mean | By seed |")
    for category in CATEGORIES:
        measured, groups = [], split(options.data, category, False)[1:]
        for seed in options.seeds:
            model = pgmm.load(options.folder / "models" / f"sift-{category}-{seed}.pgmm")
            measured += figures(model, *map(model.scenes, groups), options.candidates)
        print_means(measured, category)
        if category == "Faces" and options.unpruned:
            few = model.scenes(groups[0][: options.unpruned])
            pruned, whole = scores(model, few, CANDIDATES), scores(model, few, None)
            print(f"First faces: {pruned.round(1)} pruned, {whole.round(1)} unpruned")


if __name__ == "__main__":
    main()
