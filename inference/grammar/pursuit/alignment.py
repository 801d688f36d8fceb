"""Features mapped into an object's own frame, and the templates that they suggest."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from pgmm.models.grammar.scenes import Scenes
from pgmm.models.grammar.template import Template

PRIOR_PHOTOS = 2.0  # the weight of the previous template in a new one
LEAST_POSITION_SPREAD = 0.1  # in radii of the node
GAIN_ERROR = 2.33  # the standard error, for one photo, of a sum of four log median deviations
LEAST_SPREAD = 0.08  # of log size and angle


@dataclass(frozen=True, eq=False)
class Alignment:
    """All the features of some parsed photos, ``(photos, features)``, in the template's frame.

    Attributes:
        images: the photos' places in the batch.
        matched: their best parses, ``(photos, nodes)``.
        log_scale: the log of each photo's units to one of the template's.
    """

    images: Tensor
    matched: Tensor
    log_scale: Tensor
    position: Tensor
    log_size: Tensor
    angle: Tensor

    @classmethod
    def of(
        cls, template: Template, scenes: Scenes, matched: Tensor, chosen: Tensor, rotate: bool
    ) -> "Alignment":
        """Undo the poses of the ``chosen`` photos."""
        images = chosen.nonzero()[:, 0]
        scenes, matched = scenes.layouts()[images], matched[images, : len(template)]
        centre, turn = (value[:, None] for value in template.poses(scenes, matched, rotate))
        log_scale = turn.abs().log()
        position = (scenes.position - centre) / turn
        log_size, angle = scenes.log_size - log_scale, scenes.angle - turn.angle()
        return cls(images, matched, log_scale, position, log_size, angle)


def first_guess(position: Tensor, log_size: Tensor, angle: Tensor) -> Template:
    """A template at the given places, with spreads that suit a single example."""
    non_conjugate = torch.full_like(log_size, 0.3)
    return Template(
        position, log_size, angle, 0.6 * log_size.exp(), non_conjugate, non_conjugate * 1.5
    )


def estimate_template(examples: Iterable[Tensor], weight: Tensor, prior: Template) -> Template:
    """Weighted means and spreads of positions, log sizes and angles, shrunk towards ``prior``."""
    position, log_size, angle = examples  # each (nodes, examples)
    total = weight.sum(1) + PRIOR_PHOTOS

    def average(values: Tensor, usual: Tensor) -> Tensor:
        return ((weight * values).sum(1) + PRIOR_PHOTOS * usual) / total

    middle = average(position, prior.position)
    size = average(log_size, prior.log_size)
    direction = average(torch.exp(1j * angle), torch.exp(1j * prior.angle)).angle()
    scatter = average((position - middle[:, None]).abs() ** 2 / 2, prior.position_spread**2)
    of_size = average((log_size - size[:, None]) ** 2, prior.size_spread**2)
    of_angle = average(2 - 2 * (angle - direction[:, None]).cos(), prior.angle_spread**2)
    return Template(
        position=middle,
        log_size=size,
        angle=direction,
        position_spread=scatter.sqrt().maximum(LEAST_POSITION_SPREAD * size.exp()),
        size_spread=of_size.sqrt().clamp(min=LEAST_SPREAD),
        angle_spread=of_angle.sqrt().clamp(min=LEAST_SPREAD),
    )


def pose_gains(
    template: Template, aligned: Alignment, scenes: Scenes, rotate: bool
) -> tuple[Tensor, Tensor]:
    """How much better the pose predicts each node's place than the frame does, and the error.

    The gain is in nats a photo: the log ratio of two Laplace densities, one around a fixed place
    in the frame, and one around where the other nodes' pose puts the node.
    """
    scenes, seen, gains = scenes.layouts()[aligned.images], aligned.matched >= 0, []
    for node, own in enumerate(seen.T):
        others = aligned.matched.index_fill(1, torch.tensor(node), -1)
        centre, turn = template.poses(scenes, others, rotate)
        place = scenes.position[own, aligned.matched[own, node]]
        miss = place - (centre + turn * template.position[node])[own]
        gains.append(_log_scatter(place) - _log_scatter(miss))
    return torch.tensor(gains), GAIN_ERROR / seen.sum(0).sqrt()


def _log_scatter(places: Tensor) -> float:
    """The sum over x and y of the log median absolute deviation."""
    if not len(places):
        return 0.0
    values = torch.view_as_real(places)
    return float(((values - values.median(0).values).abs().median(0).values + 1e-9).log().sum())


def separation(first: Template, second: Template) -> Tensor:
    """The distances between nodes, in sums of their radii, ``(first, second)``."""
    own, other = (torch.view_as_real(each.position) for each in (first, second))
    distance = torch.cdist(own, other, compute_mode="donot_use_mm_for_euclid_dist")
    return distance / (first.log_size.exp()[:, None] + second.log_size.exp())
