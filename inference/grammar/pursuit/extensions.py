"""New nodes for an aspect, the AND extension: places and words that recur in the object's frame."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pgmm._runtime.work import map_tasks
from pgmm.inference.grammar.pursuit.alignment import (
    Alignment,
    estimate_template,
    first_guess,
    separation,
)
from pgmm.inference.grammar.pursuit.structure import OCCAM_WEIGHT, Nodes, StructureFit
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.models.families.quadratic import moments_at
from pgmm.models.grammar.appearance import AppearanceRatio
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Parts, Scenes
from pgmm.models.grammar.template import Template

PROPOSALS, AT_ONCE = 64, 16
NEIGHBOURS = 8  # features of each photo that a proposal may be matched to
STEPS = 4
CROWDING_RANGE = 1.25  # in sums of two nodes' radii
GRID = 48  # cells along a side of the voting grid, at most
FRAME_GRID = 26  # the same for a square of twice a frame's side
REACH = 16  # in radii: how far beyond its nodes an aspect may grow at once


class _Setting(NamedTuple):
    """Photos whose poses are held fixed, with the features that no node has taken."""

    components: Components
    scenes: Scenes
    aligned: Alignment
    free: Tensor
    own: Template
    clutter_rate: Tensor


def propose_nodes(fit: StructureFit, words: Words, spacing: float) -> tuple[Nodes, Tensor]:
    """Nodes that lie apart from a lone aspect's and from each other, with their likely gains."""
    aligned, own = fit.alignments[0], fit.aspects[0].template
    free = fit.scenes.real[aligned.images]
    photo, node = (aligned.matched >= 0).nonzero().T
    free[photo, aligned.matched[photo, node]] = False
    rate, radius = fit.em.parameters["clutter_rate"], float(own.log_size.exp().mean())
    extent = float(own.position.abs().max()) + REACH * radius
    setting = _Setting(fit.grammar.components, fit.faced, aligned, free, own, rate)
    side = min(math.ceil(2 * extent / (0.6 * radius)), GRID)
    words = words.faced(fit.mirrored).of_images(aligned.images)
    return _proposed(setting, words, spacing, extent, side)


def framed_nodes(components: Components, scenes: Scenes, words: Words, spacing: float) -> Nodes:
    """A first aspect's nodes, the best first, if each photo's frame were its object's."""
    images, none = torch.arange(len(scenes)), scenes.count.new_zeros(len(scenes), 0)
    places = scenes.position, scenes.log_size, scenes.angle
    aligned = Alignment(images, none, scenes.log_size.new_zeros(len(scenes), 1), *places)
    rate = Grammar(components, (ring := Template.ring(3),)).maximise()["clutter_rate"]
    setting = _Setting(components, scenes, aligned, scenes.real, ring[:0], rate)
    return _proposed(setting, words, spacing, 1.0, FRAME_GRID)[0]


def _proposed(
    setting: _Setting, words: Words, spacing: float, extent: float, side: int
) -> tuple[Nodes, Tensor]:
    components, aligned = setting.components, setting.aligned
    proposals = _vote(setting, words, spacing, extent, side)
    if not len(proposals):
        return proposals, proposals.observed
    runs = [proposals[first : first + AT_ONCE] for first in range(0, len(proposals), AT_ONCE)]
    spread: Any = map if components.factors else map_tasks  # a user's may call Pyro
    screened, gained = zip(*spread(partial(_screen, setting), runs), strict=True)
    proposals, gains = Nodes.join(screened), torch.cat(gained)
    if not components.geometry.uses_sizes:
        real = setting.scenes.real[aligned.images]
        gains = gains * _occupancy(proposals.template, aligned, real) ** 4

    priority = gains if len(setting.own) else gains - gains.min().clamp(max=0)
    order = _spread_out(setting.own, proposals.template, priority, spacing)
    return proposals[order], gains[order]


def _occupancy(nodes: Template, aligned: Alignment, real: Tensor) -> Tensor:
    """The share of photos with a feature at each node. A token has one only if it is salient."""
    distance = (aligned.position[:, :, None] - nodes.position).abs() / aligned.log_size.exp()[
        ..., None
    ]
    return ((distance < 0.75) & real[..., None]).any(1).double().mean(0)


def _spread_out(own: Template, new: Template, gains: Tensor, spacing: float) -> Tensor:
    """Order proposals by gain, discounted by crowding, and drop any that is too close to another.

    Nearby features share pixels, so their gains overstate what they add, and without the discount
    nodes pile up on one wheel.
    """
    every = Template.join([own, new])
    gaps = separation(new, every)
    taken = list(range(len(own)))
    while (free := (gaps[:, taken] >= spacing).all(1) & (gaps[:, taken] > 0).all(1)).any():
        crowding = torch.exp(-((gaps[:, taken] / CROWDING_RANGE) ** 2) / 2).sum(1)
        priority = (gains / (1 + crowding)).masked_fill(~free, -torch.inf)
        taken.append(len(own) + int(priority.argmax()))
    return torch.tensor(taken[len(own) :], dtype=torch.long) - len(own)


def _vote(setting: _Setting, words: Words, spacing: float, extent: float, side: int) -> Nodes:
    """The peaks of a histogram over (word, place), in which distinctive features count more."""
    _, _, aligned, free, own, _ = setting
    place = ((torch.view_as_real(aligned.position) / extent + 1) * (side / 2)).floor().long()
    free = free & ((place >= 0) & (place < side)).all(-1)
    position, log_size, angle = (
        c[free] for c in (aligned.position, aligned.log_size, aligned.angle)
    )
    word, (column, row) = words.word[free], place[free].T
    weight = (words.evidence[free] + 3).clamp(0.2, 10)
    weight = weight * (separation(own, first_guess(position, log_size, angle)) >= spacing).all(0)

    votes = torch.bincount((word * side + row) * side + column, weight, len(words.mean) * side**2)
    votes = _pooled(torch.add, votes.view(-1, side, side))
    peaks = (votes * (votes == _pooled(torch.maximum, votes))).ravel()
    top = peaks.topk(min(PROPOSALS, int((peaks > 0).sum()))).indices
    best_word, best_row, best_column = (c[:, None] for c in torch.unravel_index(top, votes.shape))
    tops = torch.zeros_like(peaks, dtype=torch.bool).index_fill_(0, top, True).view_as(votes)
    voters = _pooled(torch.logical_or, tops)[word, row, column].nonzero()[:, 0]
    near = ((row[voters] - best_row).abs() <= 1) & ((column[voters] - best_column).abs() <= 1)
    share = weight[voters] * (near & (word[voters] == best_word))
    share = share / share.sum(1, keepdim=True)

    def average(values: Tensor) -> Tensor:
        return share.to(values.dtype) @ values[voters]  # type: ignore[no-any-return]

    guess = first_guess(average(position), average(log_size), average((1j * angle).exp()).angle())
    chosen = best_word[:, 0]
    return Nodes(
        guess, words.mean[chosen], words.precision[chosen], weight.new_full(top.shape, 0.5)
    )


def _pooled(join: Callable[[Tensor, Tensor], Tensor], grids: Tensor) -> Tensor:
    """Each cell joined with its eight neighbours."""
    grids = pad(grids, (1, 1, 1, 1))
    grids = join(join(grids[:, :-2], grids[:, 1:-1]), grids[:, 2:])
    return join(join(grids[..., :-2], grids[..., 1:-1]), grids[..., 2:])


def _screen(setting: _Setting, proposals: Nodes) -> tuple[Nodes, Tensor]:
    """EM for each proposal alone, with the poses held fixed, and the evidence that it gains."""
    (components, scenes, aligned, free, own, rate), guess = setting, proposals.template
    distance = torch.cdist(
        torch.view_as_real(guess.position)[None].float(),
        torch.view_as_real(aligned.position).float(),
    ).masked_fill(~free[:, None], torch.inf)
    feature = distance.topk(min(NEIGHBOURS, free.shape[1]), largest=False).indices.transpose(0, 1)
    photo, row = torch.arange(len(free))[:, None], torch.arange(len(guess))[:, None, None]
    position, log_size, angle = (
        c[photo, feature] for c in (aligned.position, aligned.log_size, aligned.angle)
    )
    node = torch.tensor(len(own))
    parts = Parts(scenes, aligned.images[:, None], feature, torch.tensor(0), node, row)
    count = scenes.count[parts.image]
    fixed = components.clutter.log_gain(rate, count) - count.log()
    fixed = fixed - 2 * aligned.log_scale - parts.gather(scenes.size_background)
    fixed = fixed.masked_fill(~free[photo, feature], -torch.inf)
    fixed = sum((f(parts) for f in components.factors.values() if f.arity == 1), fixed)
    family = components.appearance.family(len(guess), components.part_covariance)
    slots = (parts.image * scenes.width + feature).flatten(1)

    for _ in range(STEPS):
        template, observed = proposals.template, proposals.observed[:, None]
        looks = AppearanceRatio(components.appearance, proposals.mean, proposals.precision)
        ratio = fixed + looks(parts)
        ratio += _log_normal((position - template.position[row]).abs(), template.position_spread, 2)
        if components.geometry.uses_sizes:
            ratio += _log_normal(log_size - template.log_size[row], template.size_spread, 1)
        if components.geometry.rotation_invariant:
            concentration = template.angle_spread[row] ** -2
            ratio += concentration * ((angle - template.angle[row]).cos() - 1)
            ratio -= torch.special.i0e(concentration).log()
        total = torch.logaddexp(ratio.logsumexp(-1) + observed.log(), (1 - observed).log())
        weight = (ratio + (observed.log() - total)[..., None]).exp().flatten(1)
        statistics = moments_at(scenes.appearance.flatten(0, 1), slots, weight)
        examples = (values.flatten(1) for values in (position, log_size, angle))
        proposals = Nodes(
            estimate_template(examples, weight, guess),
            *family.unpack(family.maximise(statistics)),
            (weight.sum(1) + 1) / (len(free) + 2),
        )
    return proposals, total.sum(1) + OCCAM_WEIGHT * family.log_occam_factors(statistics)


def _log_normal(offset: Tensor, spread: Tensor, dimensions: int) -> Tensor:
    variance = spread[:, None, None] ** 2
    return -(offset**2 / variance + dimensions * (math.tau * variance).log()) / 2
