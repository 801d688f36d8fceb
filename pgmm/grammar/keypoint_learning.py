"""Learning from sparse features, on which the grammar is grown directly."""

from dataclasses import dataclass, replace

import torch

from pgmm._runtime.cache import Store, cache_folder
from pgmm._runtime.progress import Progress
from pgmm._version import VERSION
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.configuration import VIEW_COST, Configuration
from pgmm.grammar.detector import Detector
from pgmm.grammar.files import BUILT_IN
from pgmm.grammar.finishing import calibrate
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.seeding import photo_clusters
from pgmm.grammar.training_sample import encode_sample
from pgmm.inference.grammar.em import fit_grammar
from pgmm.inference.grammar.pursuit.checkpoint import Checkpoint, digest
from pgmm.inference.grammar.pursuit.search import Search
from pgmm.inference.grammar.pursuit.structure import StructureFit, assemble
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.inference.grammar.shards import SHARD
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.background import Background, MixtureOfGaussians, UniformBox
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes

GUIDE_COMPONENTS = 12
SKETCH_ROUNDS, ROUND_STEPS = 4, 2  # a sketch's candidates are chosen again as its looks sharpen


def initialise_on_features(
    photos: PhotoSet, config: Configuration, progress: Progress
) -> InitialModel:
    """Grow a structure by pursuit, from nothing or from the start that was given."""
    sample = encode_sample(photos, config, progress)
    density = sample.background.density
    scenes, null = sample.scenes.plain(), sample.null.plain()
    if config.grows and isinstance(density.appearance, UniformBox):
        scenes, null = _against_clutter(scenes, null, config.seed)
    search = _search(scenes, config, density, config.seed, progress)
    grammar, parameters = _structure(search, null, config)
    grammar = replace(grammar, mirrors=density.mirror is not None, mirror_cost=VIEW_COST)
    every = _Reader(photos, density, sample.scenes if len(sample.scenes) == len(photos) else None)

    def finish(grammar: Grammar, parameters: Parameters) -> Detector:
        detector = calibrate(grammar, parameters, sample, config, progress)
        search.checkpoint.discard()
        return detector

    return InitialModel(grammar, parameters, every, sample.background.name, search.history, finish)


def _against_clutter(scenes: Scenes, null: Scenes, seed: int) -> tuple[Scenes, Scenes]:
    """Both, with a background density that is fitted to the photos without the object.

    Against a uniform one the commonest features gain most, so a search would learn straight edges.
    """
    density = MixtureOfGaussians.fit(null.appearance[null.real].numpy(), GUIDE_COMPONENTS, seed)

    def rescored(own: Scenes) -> Scenes:
        values = density.log_prob(own.appearance[own.real])
        return replace(
            own, appearance_background=own.appearance_background.masked_scatter(own.real, values)
        )

    return rescored(scenes), rescored(null)


def _search(
    scenes: Scenes, config: Configuration, density: Background, seed: int, progress: Progress
) -> Search:
    generator, start = torch.Generator().manual_seed(seed), config.start
    words = Words.learn(scenes, config.pursuit.words, config.appearance.gaussian(), generator)
    covariance = words.pooled_covariance
    if start and start.grammar.components.background.appearance is density.appearance:
        covariance = start.grammar.components.part_covariance
    components = config.components(density, covariance, float(scenes.count.double().mean()))
    checkpoint = _checkpoint(components, scenes, config, seed)
    return Search(
        components, scenes, words, config.pursuit, generator, progress, checkpoint=checkpoint
    )


def _checkpoint(
    components: Components, scenes: Scenes, config: Configuration, seed: int
) -> Checkpoint:
    """None is kept beside the user's own code or priors, which may have changed since."""
    parts = components.geometry, components.appearance, components.clutter
    if components.factors or components.priors or not {*map(type, parts)} <= {*BUILT_IN.values()}:
        return Checkpoint()
    settings = repr((VERSION, seed, config.pursuit, *parts))
    looks = scenes.appearance_background, scenes.size_background, components.part_covariance
    name = digest([settings, scenes.position, scenes.log_size, scenes.angle, *looks])
    return Checkpoint(Store(cache_folder() / "searches"), name)


def _structure(search: Search, null: Scenes, config: Configuration) -> tuple[Grammar, Parameters]:
    components, scenes, start = search.components, search.scenes, config.start
    if start is None:
        most = config.max_aspects or len(scenes)
        clusters = photo_clusters(search.words, config.pursuit, most, config.seed)
        return assemble(components, search.run(config.max_aspects, None, clusters, null))
    grammar, parameters = start.under(components)
    for steps in [0] if start.extractor else [ROUND_STEPS] * SKETCH_ROUNDS:
        em = fit_grammar(grammar, parameters, scenes, dp=config.pursuit.dp, max_steps=steps)
        parameters = em.parameters
    fit = search.accept("start", StructureFit(grammar, scenes, em))
    if config.grows:
        return assemble(components, search.run(config.max_aspects, fit, null=null))
    return grammar, parameters


@dataclass(frozen=True, eq=False)
class _Reader:
    """Makes some photos' scenes, unless they are ``encoded`` already."""

    photos: PhotoSet
    density: Background
    encoded: Scenes | None
    shard = SHARD

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, some: slice) -> "_Reader":
        return _Reader(self.photos[some], self.density, self.encoded and self.encoded[some])

    def __call__(self) -> Scenes:
        return self.encoded or self.density.encode(self.photos.read())

    def portable(self) -> "_Reader":
        return _Reader(self.photos.in_memory(), self.density, None)
