"""A learnt grammar at work: scores, and best parses in the photo's pixels (equation 17)."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgmm.features.attributed import Array, Features
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.detection import DetectedObject, Detection, Part, Pose
from pgmm.inference.dp.by_node import NodePosterior
from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.grammar_em import grammar_posterior
from pgmm.models.family import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

LOWEST_SCORE = -1000.0  # of a photo without any parse, whose ratio is zero


def aspect_scores(posterior: NodePosterior, parameters: Parameters) -> Tensor:
    """Each aspect's term of the log ratio, given that the object is there."""
    present = parameters["aspect_probability"][:-1].sum()
    return posterior.aspect_log_weights()[:, :-1] - present.log()


def photo_scores(by_aspect: Tensor) -> Array:
    """The finite log ratio of "the object is there" to "all is background"."""
    return by_aspect.logsumexp(1).clamp(min=LOWEST_SCORE).numpy()


@dataclass(frozen=True, eq=False)
class Detector:
    """All that detection needs, once the features are extracted."""

    grammar: Grammar
    parameters: Parameters
    calibration: Calibration
    dp: ChainDP

    def posterior(self, photos: Sequence[Features]) -> NodePosterior:
        """The posterior over aspects and correspondences."""
        scenes = self.grammar.components.background.encode(photos)
        return grammar_posterior(self.grammar, self.parameters, scenes, self.dp)

    def detect(self, names: Sequence[str], photos: Sequence[Features]) -> list[Detection]:
        """A record for each photo, with the best parse of its likeliest aspect."""
        if not photos:
            return []
        posterior = self.posterior(photos)
        by_aspect = aspect_scores(posterior, self.parameters)
        scores, (best_scores, aspects) = photo_scores(by_aspect), by_aspect.max(1)
        matched = posterior.parse(aspects)
        parsed = (best_scores > LOWEST_SCORE).numpy()
        probabilities = self.calibration(scores) * parsed
        records = []
        for index, (name, photo) in enumerate(zip(names, photos, strict=True)):
            probability, objects = float(probabilities[index]), []
            if parsed[index]:
                aspect, scene = int(aspects[index]), posterior.matches.scenes[index : index + 1]
                place = self._locate(photo, scene, aspect, matched[index])
                objects = [
                    DetectedObject(0, aspect, float(best_scores[index]), probability, *place)
                ]
            records.append(Detection(name, *photo.size, float(scores[index]), probability, objects))
        return records

    def _locate(
        self, photo: Features, scene: Scenes, aspect: int, matched: Tensor
    ) -> tuple[tuple[float, float, float, float], Pose, list[Part]]:
        template = self.grammar.templates[aspect]
        rotate = self.grammar.components.geometry.rotation_invariant
        offset, stretch = template.poses(scene, matched[None, : len(template)], rotate)
        centre = complex(*photo.centre) + photo.unit * complex(offset)
        turn = photo.unit * complex(stretch)
        pose = Pose(centre.real, centre.imag, abs(turn), math.degrees(cmath.phase(turn)))

        # Only the features of a triplet must differ. One that is taken twice is reported once.
        taken, firsts = np.unique(matched.numpy(), return_index=True)
        nodes = np.sort(firsts[taken >= 0])
        features = matched.numpy()[nodes]
        position = torch.view_as_real(centre + turn * template.position).numpy()
        radius = abs(turn) * template.log_size.exp().numpy()
        position[nodes], radius[nodes] = photo.position[features], photo.radius[features]
        discs = np.column_stack([position, radius]).tolist()
        parts = [Part(node, *discs[node]) for node in nodes.tolist()]
        corners = (position - radius[:, None]).min(0), (position + radius[:, None]).max(0)
        x0, y0, x1, y1 = np.clip(corners, 0, photo.size).ravel().tolist()
        return (x0, y0, x1, y1), pose, parts
