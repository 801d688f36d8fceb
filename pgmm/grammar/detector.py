"""A learnt grammar at work: scores, and best parses in the photo's pixels (equation 17)."""

import cmath
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.detection.label_map import Groups, LabelMap
from pgmm.detection.records import Part, Pose
from pgmm.features.attributed import Box, Features
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.outlines import box_of, relative_reach
from pgmm.grammar.silhouettes import region_corners
from pgmm.inference.grammar.em import LOWEST_SCORE, grammar_posterior
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes
from pgmm.objects.finder import Finder
from pgmm.objects.ownership import GROUPS, Ownership
from pgmm.objects.parsing import Parser
from pgmm.objects.strays import Strays

NONE = -1  # in a file of format 3, the category of an aspect that only learnt some background


def view_scores(grammar: Grammar, parameters: Parameters, posterior: NodePosterior) -> Tensor:
    """``(images, views, aspects)`` terms of the log ratio, given that the object is there.

    A mirror image adds its term, and takes nothing from that of the plain view.
    """
    present = parameters["aspect_probability"][:-1].sum().log()
    plain = math.log1p(grammar.mirrors * math.exp(-grammar.mirror_cost))
    weights = posterior.branch_log_weights()[:, :-1] - present + plain
    return torch.unflatten(weights, 1, (grammar.views, -1))


def photo_scores(by_aspect: Tensor) -> Array:
    """The finite log ratio of "the object is there" to "all is background"."""
    return by_aspect.logsumexp(1).clamp(min=LOWEST_SCORE).numpy()


def parameter_digest(parameters: Mapping[str, Array]) -> str:
    """The same for the same values, in a model or in its file."""
    digest = hashlib.sha256()
    for site in sorted(parameters):
        digest.update(np.ascontiguousarray(parameters[site], "<f8").tobytes())
    return digest.hexdigest()[:16]


class Placed(NamedTuple):
    """Where a parse lies in its photo."""

    box: Box
    pose: Pose
    parts: list[Part]


@dataclass(frozen=True, eq=False)
class Detector:
    """All that detection needs, once the features are extracted.

    Attributes:
        categories: each aspect's, or -1 if it shows no object.
        offsets: taken from each aspect's scores, so that all score alike where there is no object.
        outlines: each aspect's, or ``None`` for boxes around the nodes.
        zoom_cost: taken from the scores of a closer look; ``None`` leaves that out.
        silhouettes: each aspect's, in a DINOv2 file of format 3.
        ownership: the layer below the grammar, if its features are blobs of tokens.
        strays: with that, the density of the blobs that no node takes.
        parts: with that, the part of its category that each aspect's each node stands for.
        edited: the categories that are reported, if they are not simply those that were learnt.
    """

    grammar: Grammar
    parameters: Parameters
    calibration: Calibration
    dp: ChainDP
    categories: tuple[int, ...]
    offsets: Tensor
    outlines: Array | None = None
    zoom_cost: float | None = None
    silhouettes: Array | None = None
    ownership: Ownership | None = None
    strays: Strays | None = None
    parts: tuple[tuple[int, ...], ...] = ()
    edited: LabelMap | None = None

    @cached_property
    def digest(self) -> str:
        """What the model is known by. An edit of its categories keeps it."""
        return parameter_digest({site: value.numpy() for site, value in self.parameters.items()})

    @cached_property
    def groups(self) -> Groups:
        """The quarters of each kind with an ownership layer, and else the aspects."""
        if self.ownership:
            looks, shares = self.ownership.group_looks, self.ownership.group_shares
            kinds = np.arange(len(looks)).repeat(GROUPS)
            return Groups(kinds, looks.reshape(len(kinds), -1), shares.ravel())
        shares = self.parameters["aspect_probability"][:-1].numpy()
        sizes = self.grammar.chains.sizes
        means = torch.stack(
            [own.mean(0) for own in self.parameters["appearance.mean"].split(sizes)]
        )
        return Groups(np.array(self.categories), means.numpy(), shares)

    @cached_property
    def label_map(self) -> LabelMap:
        """The categories that are reported."""
        kinds = self.groups.kinds.tolist()
        return self.edited or LabelMap(tuple(kinds), (None,) * (max(kinds) + 1))

    def category_of(self, aspect: int) -> int:
        """The reported category that holds most of an aspect's objects, or -1."""
        if not self.ownership:
            return self.label_map.of_group[aspect]
        kind = self.categories[aspect]
        return self.label_map.of_group[
            GROUPS * kind + int(self.ownership.group_shares[kind].argmax())
        ]

    @cached_property
    def searched(self) -> Grammar:
        """The grammar that detects. That of a file of format 3 has a mirror only for this."""
        mirrors = self.grammar.mirrors or self.grammar.components.background.mirror is not None
        return (
            self.grammar if mirrors == self.grammar.mirrors else replace(self.grammar, mirrors=True)
        )

    @property
    def finder(self) -> Finder:
        """What finds objects by both the ownership layer and the grammar."""
        assert self.ownership
        assert self.strays
        return Finder(self.ownership, Parser(self.grammar, self.parameters, self.strays, self.dp))

    def scenes(self, photos: Sequence[Features]) -> tuple[Sequence[Features], Scenes]:
        """The features that the grammar is given of each photo, in pixels and as a batch."""
        if self.ownership:
            return self.finder.scenes(photos)
        return photos, self.grammar.components.background.encode(photos)

    def posterior(self, photos: Sequence[Features]) -> NodePosterior:
        """The posterior over aspects and correspondences."""
        return grammar_posterior(self.grammar, self.parameters, self.scenes(photos)[1], self.dp)

    def locate(
        self, photo: Features, scene: Scenes, aspect: int, matched: Tensor, mirrored: bool
    ) -> Placed:
        """Put a parse of the photo's ``scene`` into pixels."""
        scene, template = scene.faced(torch.tensor([mirrored])), self.grammar.templates[aspect]
        rotate = self.grammar.components.geometry.rotation_invariant
        offset, stretch = template.poses(scene, matched[None, : len(template)], rotate)
        middle, turn = photo.unit * complex(offset), photo.unit * complex(stretch)
        flip = np.array([-1 if mirrored else 1, 1])
        x, y = (photo.centre + flip * (middle.real, middle.imag)).tolist()
        angle = math.degrees(cmath.phase(turn))
        pose = Pose(x, y, abs(turn), 0.0 - angle if mirrored else angle, mirrored)

        # Only the features of a triplet must differ. One that is taken twice is reported once.
        taken, firsts = np.unique(matched.numpy(), return_index=True)
        nodes = np.sort(firsts[taken >= 0])
        features = matched.numpy()[nodes]
        position = (
            photo.centre + flip * torch.view_as_real(middle + turn * template.position).numpy()
        )
        radius = abs(turn) * template.log_size.exp().numpy()
        position[nodes], radius[nodes] = photo.position[features], photo.radius[features]
        discs = np.column_stack([position, radius]).tolist()
        parts = [Part(node, *discs[node]) for node in nodes.tolist()]
        if self.outlines is None:
            corners = np.vstack([position - radius[:, None], position + radius[:, None]])
        else:
            outline, real = self.outlines[aspect], slice(len(photo))
            corners = np.sort(photo.centre + flip * box_of(outline, middle, turn).reshape(2, 2), 0)
            if self.silhouettes is not None and self.silhouettes[aspect].any():
                reach = relative_reach(
                    outline, ((scene.position[0, real] - offset) / stretch).numpy()
                )
                looks = scene.appearance[0, real].numpy()
                region = region_corners(self.silhouettes[aspect], photo, looks, reach, features)
                corners = (corners + region) / 2
            if not self.grammar.categories:  # a file of format 3, whose boxes hold stray parts too
                corners = np.vstack([corners, position[nodes]])
        x0, y0, x1, y1 = np.clip([corners.min(0), corners.max(0)], 0, photo.size).ravel().tolist()
        return Placed((x0, y0, x1, y1), pose, parts)
