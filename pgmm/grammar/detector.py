"""A learnt grammar at work, on keypoints or on tokens: one loop over the photos, in batches."""

import cmath
import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, whole_number
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.threads import runs_of
from pgmm._runtime.work import map_runs
from pgmm.detection.label_map import Groups, LabelMap
from pgmm.detection.records import Detection, Part, Pose
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import Images, Source, extract_sources, list_sources, warn_skipped
from pgmm.features.images.files import digest_of
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.starts import Start
from pgmm.inference.grammar.em import LOWEST_SCORE, GrammarProblem, grammar_posterior
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

BATCH, MAX_OBJECTS = 32, 10  # photos, and objects in one


def parameter_digest(parameters: Mapping[str, Array]) -> str:
    """The same for the same values, in a model or in its file."""
    digest = hashlib.sha256()
    for site in sorted(parameters):
        digest.update(np.ascontiguousarray(parameters[site], "<f8").tobytes())
    return digest.hexdigest()[:16]


class Read(NamedTuple):
    """A photo that could be read."""

    source: Source
    name: str
    features: Features


class Request(NamedTuple):
    """What is to be found, in the features of this extractor.

    Attributes:
        min_further: the probability that an object after a photo's first needs.
    """

    extractor: Extractor
    max_objects: int
    min_further: float
    masks: bool = False


class Placed(NamedTuple):
    """Where a parse lies in its photo.

    Attributes:
        discs: x, y and the radius of every node: of its feature, or where it was expected.
        features: the one that each part took.
        offset, stretch: the similarity from the template to the scene, as it faces.
    """

    pose: Pose
    parts: list[Part]
    discs: Array
    features: Array
    offset: Tensor
    stretch: Tensor


@dataclass(frozen=True, eq=False)
class Detector(ABC):
    """All that detection needs, once the features are extracted.

    Attributes:
        categories: each aspect's, or -1 if it shows no object.
        offsets: taken from each aspect's scores, so that all score alike where there is no object.
        zoom_cost: taken from the scores of a closer look; ``None`` leaves that out.
        edited: the categories that are reported, if they are not simply those that were learnt.
    """

    grammar: Grammar
    parameters: Parameters
    calibration: Calibration
    dp: ChainDP
    categories: tuple[int, ...]
    offsets: Tensor
    zoom_cost: float | None
    edited: LabelMap | None

    batch: ClassVar[int] = BATCH
    gives_masks: ClassVar[bool] = False

    @property
    @abstractmethod
    def groups(self) -> Groups:
        """The smallest units that categories are made of."""

    @property
    @abstractmethod
    def usual_max_objects(self) -> int:
        """The most objects that a photo is searched for by default."""

    @abstractmethod
    def group_of(self, aspect: int) -> int:
        """The group that holds most of an aspect's objects."""

    @abstractmethod
    def scenes(self, photos: Sequence[Features]) -> tuple[Sequence[Features], Scenes]:
        """The features that the grammar is given of each photo, in pixels and as a batch."""

    @abstractmethod
    def detect(self, photos: Sequence[Read], request: Request) -> list[Detection]:
        """A record for each photo of a batch."""

    @abstractmethod
    def sample(self, count: int, seed: int) -> list[Features]:
        """Draw the features of some photos."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """What this kind of detector adds to a model file's header and arrays."""

    @abstractmethod
    def as_start(self, extractor: Extractor, background: str) -> Start:
        """What learning keeps of it."""

    def described(self) -> dict[str, Any]:
        """What this kind of detector adds to a model's summary."""
        return {}

    def explained(self, photo: Read, extractor: Extractor) -> tuple[Features, Scenes, float]:
        """What the grammar is given of a photo, and the probability of an object in it."""
        [features], scenes = self.scenes([photo.features])
        return features, scenes, self.detect([photo], Request(extractor, 1, 1))[0].probability

    def log_ratios(self, photos: Sequence[Read], extractor: Extractor) -> Array:
        """Of each photo under the whole model, to the same under the background."""
        return np.asarray(self.posterior([photo.features for photo in photos]).log_likelihood())

    @property
    def sites(self) -> Parameters:
        """The values of all the continuous sites that ``problem`` holds."""
        return self.parameters

    def problem(self, scenes: Scenes) -> GrammarProblem:
        """The program on these scenes, at the fitted values."""
        return GrammarProblem(self.grammar, scenes, self.parameters, self.dp).checked()

    def outline(self, aspect: int) -> Array | None:
        """How far an aspect's objects reach in each direction, if that was learnt."""
        return None

    @cached_property
    def digest(self) -> str:
        """What the model is known by. An edit of its categories keeps it."""
        return parameter_digest({site: value.numpy() for site, value in self.parameters.items()})

    @cached_property
    def label_map(self) -> LabelMap:
        """The categories that are reported."""
        kinds = self.groups.kinds.tolist()
        return self.edited or LabelMap(tuple(kinds), (None,) * (max(kinds) + 1))

    def category_of(self, aspect: int) -> int:
        """The reported category that holds most of an aspect's objects, or -1."""
        return self.label_map.of_group[self.group_of(aspect)]

    @cached_property
    def searched(self) -> Grammar:
        """The grammar that detects. That of a file of format 3 has a mirror only for this."""
        mirrors = self.grammar.mirrors or self.grammar.components.background.mirror is not None
        return (
            self.grammar if mirrors == self.grammar.mirrors else replace(self.grammar, mirrors=True)
        )

    def posterior(self, photos: Sequence[Features]) -> NodePosterior:
        """The posterior over aspects and correspondences."""
        return grammar_posterior(self.grammar, self.parameters, self.scenes(photos)[1], self.dp)

    def scan(
        self,
        images: Images,
        extractor: Extractor,
        *,
        min_probability: float,
        max_objects: int | None,
        min_further: float,
        masks: bool = False,
        progress: Progress = silent,
    ) -> Iterator[Detection]:
        """The records of ``GrammarModel.detect``, in order. Workers take a batch each."""
        for name, least in ("min_probability", min_probability), ("min_further", min_further):
            if not 0 <= least <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {least}")
        if masks and not self.gives_masks:
            raise InputError("this model gives no masks; learn one with --features dinov2")
        most = self.usual_max_objects if max_objects is None else max_objects
        request = Request(extractor, whole_number("max_objects", most, 1), min_further, masks)
        sources = list_sources(images)
        for done, record in enumerate(
            map_runs(partial(self._scan, request), sources, self.batch), 1
        ):
            if record.error:
                warn_skipped(record.image, record.error)
            progress("Reading photos", done, len(sources))
            if record.digest and not os.path.isabs(record.image):
                record = replace(record, path=os.path.abspath(record.image))
            yield replace(record, names=self.label_map.titles).above(min_probability, min_further)

    def _scan(self, request: Request, sources: Sequence[Source]) -> Iterator[Detection]:
        results = zip(sources, extract_sources(sources, request.extractor), strict=True)
        for batch in runs_of(results, self.batch):
            read = [Read(s, name, photo) for s, (name, photo, _) in batch if photo is not None]
            with exclusive():
                found = iter(self.detect(read, request))
            for source, (name, photo, error) in batch:
                if photo is None:
                    yield Detection(name, score=LOWEST_SCORE, error=error)
                else:
                    is_file = isinstance(source.image, str | bytes | os.PathLike)
                    digest = digest_of(source.image) if is_file else None  # type: ignore[arg-type]
                    yield replace(next(found), digest=digest, model=self.digest)

    def locate(
        self, photo: Features, scene: Scenes, aspect: int, matched: Tensor, mirrored: bool
    ) -> Placed:
        """Put a parse of the photo's ``scene`` into pixels (equation 17)."""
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
        discs = np.column_stack([position, radius])
        parts = [Part(node, *discs[node].tolist()) for node in nodes.tolist()]
        return Placed(pose, parts, discs, features, offset, stretch)
