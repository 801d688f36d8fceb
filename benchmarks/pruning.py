"""What keeping only each node's best candidates costs on real photos, in likelihood and accuracy.

The models are those in the working folder of paper.py.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from caltech import CATEGORIES, argument_parser, split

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


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--candidates", nargs="+", type=int, default=[4, 8, 16, 32])
    parser.add_argument(
        "--unpruned", type=int, default=0, help="faces to score unpruned; minutes each"
    )
    options = parser.parse_args()
    print("| Category | Candidates | Mean score of positives | Accuracy | ms a photo |")
    print("|---|---|---|---|---|")
    footnote = ""
    for category in CATEGORIES:
        model = pgmm.load(options.folder / "models" / f"sift-{category}-0.pgmm")
        positives, negatives = map(model.scenes, split(options.data, category, False)[1:])
        scores(model, positives[:2], 2)
        for count, beam in [
            *((n, None) for n in options.candidates),
            (CANDIDATES, Pursuit().dp.beam),
        ]:
            start = time.perf_counter()
            groups = [scores(model, each, count, beam) for each in (positives, negatives)]
            each = 1000 * (time.perf_counter() - start) / (len(positives) + len(negatives))
            figures = classification(*([pgmm.Detection("", score=s) for s in g] for g in groups))
            accuracy = 100 * figures["equal_error_accuracy"]
            kept = f"{count}, with the beam" if beam else count
            print(f"| {category} | {kept} | {groups[0].mean():.1f} | {accuracy:.1f} | {each:.1f} |")
        if category == "Faces" and options.unpruned:
            few = positives[: options.unpruned]
            pruned, whole = scores(model, few, CANDIDATES), scores(model, few, None)
            footnote = f"First faces: {pruned.round(1)} pruned, {whole.round(1)} unpruned"
    print(footnote)


if __name__ == "__main__":
    main()
