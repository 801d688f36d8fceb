"""Learning from keypoints: a sample, structure pursuit on it, and after the fit, calibration."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.cache import Store, cache_folder
from pgmm._runtime.progress import Progress
from pgmm._runtime.work import locally
from pgmm._version import VERSION
from pgmm.dyads.estimators import OneSidedClustering
from pgmm.features.attributed import Features
from pgmm.features.extractors.views import Zooming, mirror_of
from pgmm.features.photo_set import HELD, PhotoSet
from pgmm.features.token_grid import unit
from pgmm.grammar.backgrounds import ChosenBackground, choose_background
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.configuration import VIEW_COST, Configuration
from pgmm.grammar.detector import Detector
from pgmm.grammar.files import BUILT_IN
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.keypoint_detector import KeypointDetector, view_scores
from pgmm.grammar.outlines import learn_outline
from pgmm.inference.grammar.em import LOWEST_SCORE, fit_grammar, grammar_posterior
from pgmm.inference.grammar.pursuit.checkpoint import Checkpoint, digest
from pgmm.inference.grammar.pursuit.search import Search
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.structure import StructureFit, assemble
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.inference.grammar.selection import null_level
from pgmm.inference.grammar.shards import SHARD
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.ownership.kinds import KindSearch
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.background import Background, MixtureOfGaussians, UniformBox
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes

GUIDE_COMPONENTS = 12
SKETCH_ROUNDS, ROUND_STEPS = 4, 2  # a sketch's candidates are chosen again as its looks sharpen
REGROWING_SHARE = 0.5  # of a start's photos: fewer add aspects, and leave its own as they are
MOST_PHOTOS = 600  # that the clusters are fitted to
CONCENTRATION = 8.0  # below that of tokens, or the views of one kind stay apart
FULL = 0.04  # of an aspect's usual response: less is a faint answer, and not a whole one


class TrainingSample(NamedTuple):
    """What structure and calibration are learnt from. Only the final fit reads more."""

    photos: list[Features]
    background: ChosenBackground
    scenes: Scenes
    null: Scenes


def encode_sample(photos: PhotoSet, config: Configuration, progress: Progress) -> TrainingSample:
    """Choose the background, and put the sample's features into its appearance space."""
    sample = photos.sample(HELD, config.seed).read()
    background = choose_background(config, sample, config.seed, progress)
    progress("Growing the model", 0, None)
    mirror = mirror_of(config.extractor, sample[0].descriptor.shape[1]) if config.mirror else None
    density = replace(background.density, mirror=mirror)
    scenes, null = map(density.encode, (sample, background.null))
    return TrainingSample(sample, background._replace(density=density), scenes, null)


def initialise_on_keypoints(
    photos: PhotoSet, config: Configuration, progress: Progress
) -> InitialModel:
    """Grow a structure by pursuit, from nothing or from the start that was given."""
    sample = encode_sample(photos, config, progress)
    density = sample.background.density
    scenes, null = sample.scenes, sample.null
    if config.grows and isinstance(density.appearance, UniformBox):
        scenes, null = _against_clutter(scenes.plain(), null.plain(), config.seed)
    search = _search(scenes, config, density, config.seed, progress)
    grammar, parameters = _structure(search, null, config, len(photos))
    grammar = replace(grammar, mirrors=density.mirror is not None, mirror_cost=VIEW_COST)
    every = _Reader(photos, density, sample.scenes if len(sample.scenes) == len(photos) else None)

    def finish(grammar: Grammar, parameters: Parameters) -> Detector:
        detector = calibrate(grammar, parameters, sample, config, progress)
        search.checkpoint.discard()
        return _calibrated_as_start(detector, config) if grammar.earlier else detector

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
    if (
        components.changes_story
        or components.priors
        or not {*map(type, parts)} <= {*BUILT_IN.values()}
    ):
        return Checkpoint()
    settings = repr((VERSION, seed, config.pursuit, scenes.has_mirror, *parts))
    looks = scenes.appearance_background, scenes.size_background, components.part_covariance
    name = digest([settings, scenes.position, scenes.log_size, scenes.angle, *looks])
    return Checkpoint(Store(cache_folder() / "searches"), name)


def _structure(
    search: Search, null: Scenes, config: Configuration, photos: int
) -> tuple[Grammar, Parameters]:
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
        aspects = search.run(config.max_aspects, fit, null=null)
        if photos >= REGROWING_SHARE * start.photos:
            return assemble(components, aspects)
        kept = start.aspects(components)
        grammar, parameters = assemble(components, kept + aspects[len(kept) :])
    return start.carried_into(grammar, parameters, photos)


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


def photo_clusters(words: Words, settings: Pursuit, most: int, seed: int) -> list[Tensor]:
    """The members of each cluster, the largest first. A small folder is one cluster.

    Photos and words are dyads. Only features that are more like their word than like the
    background are counted.
    """
    photos = len(words.word)
    size = min(most, settings.clusters, photos // settings.aspect_photos)
    zeros = torch.zeros(photos, len(words.mean), dtype=torch.float64)
    counts = zeros.scatter_add(1, words.word, (words.evidence > 0).double()).numpy()
    sample = np.random.default_rng(seed).permutation(photos)[:MOST_PHOTOS]
    if size < 2 or np.count_nonzero(counts[sample].sum(1)) < size or len(words.mean) < size:
        return [torch.arange(photos)]
    with warnings.catch_warnings(), locally():
        warnings.simplefilter("ignore")  # clusters may well be alike, and are then joined
        model = OneSidedClustering(size, beta=0.3, smoothing=0.5, restarts=2, seed=seed)
        labels = torch.from_numpy(model.fit(counts[sample]).predict(counts))
    members = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    return sorted(members, key=len, reverse=True)


def calibrate(
    grammar: Grammar,
    parameters: Parameters,
    sample: TrainingSample,
    config: Configuration,
    progress: Progress,
) -> KeypointDetector:
    """Score the training photos and the null photos as detection will, and calibrate on them."""
    dp, extractor, plain = config.pursuit.dp, config.extractor, replace(grammar, mirrors=False)
    progress("Calibrating", 0, 3)
    mirrored = torch.zeros(len(sample.scenes), dtype=torch.bool)
    if grammar.mirrors:
        mirrored = _scores(grammar, parameters, sample.scenes, dp).amax(2).argmax(1) == 1
    faced = sample.scenes.faced(mirrored)
    fit = StructureFit(plain, faced, fit_grammar(plain, parameters, faced, dp=dp, max_steps=0))
    aligned = zip(grammar.templates, fit.alignments, strict=True)
    outlines = np.stack([learn_outline(*each, faced) for each in aligned])

    progress("Calibrating", 1, 3)
    absent = _scores(grammar, parameters, sample.null, dp).logsumexp(1).numpy()
    progress("Calibrating", 2, 3)
    present, level = np.zeros((len(faced), len(outlines))), null_level(absent)
    for own, without in fit.folds(dp):
        present[own.numpy()] = _scores(grammar, without, sample.scenes[own], dp).logsumexp(1)
    categories, offsets = categories_of(present - level, config.categories), level - level.min()
    scores = (logsumexp(own - offsets, 1).clip(LOWEST_SCORE) for own in (present, absent))
    progress("Calibrating", 3, 3)
    return KeypointDetector(
        replace(grammar, categories=categories),
        parameters,
        Calibration.fit(*scores),
        dp,
        categories=categories,
        offsets=torch.from_numpy(offsets),
        outlines=outlines,
        edited=None,
        zoom_cost=VIEW_COST if config.zoom and isinstance(extractor, Zooming) else None,
    )


def _calibrated_as_start(new: KeypointDetector, config: Configuration) -> KeypointDetector:
    """What a start knew better than a few photos can tell, as far as it still applies.

    A few photos lack the faint objects, so their own threshold would lie too high.
    """
    if not (config.start and (old := config.start.calibrated)):
        return new
    assert new.outlines is not None
    grew = len(new.categories) > (known := len(old.categories))
    new = replace(new, outlines=np.vstack([old.outlines, new.outlines[known:]]))
    if not grew and max(old.categories) < (config.categories or known):
        grammar = replace(new.grammar, categories=old.categories)
        new = replace(new, grammar=grammar, categories=old.categories)
    before, after = config.start.grammar.components, new.grammar.components
    scored_by = "geometry", "appearance", "factors", "program"
    if before.background.appearance is not after.background.appearance or any(
        getattr(before, name) != getattr(after, name) for name in scored_by
    ):
        return new
    if not grew:
        return replace(new, calibration=old.calibration, offsets=old.offsets)
    if old.calibration.threshold < new.calibration.threshold:
        return replace(new, calibration=old.calibration)
    return new


def _scores(grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP) -> torch.Tensor:
    """The ``(photos, views, aspects)`` log ratios to the background."""
    posterior = grammar_posterior(grammar, parameters, scenes, dp)
    return view_scores(grammar, parameters, posterior).clamp(min=LOWEST_SCORE)


def categories_of(responses: Array, most: int | None) -> tuple[int, ...]:
    """Each aspect's category, the commonest first.

    ``responses`` is ``(photos, aspects)``: how far each held-out score lies above those of photos
    without the object. A photo's look is which aspects answer it, and kinds are merged by the same
    score as those of tokens. Each aspect also has one pseudo-photo, which it alone answers.
    """
    rows = np.vstack([responses[responses.max(1) > 0], np.eye(aspects := responses.shape[1])])
    real, best = rows[:-aspects], rows[:-aspects].argmax(1)
    usual = [np.median(real[best == n, n]) if (best == n).any() else 0.0 for n in range(aspects)]
    answers = np.vstack([(real / (FULL * np.array(usual) + 1e-9)).clip(0, 1), np.eye(aspects)])
    looks, photos = unit(answers), np.arange(len(rows))
    search = KindSearch(looks, np.ones(len(rows)), photos, np.random.default_rng(0), CONCENTRATION)
    return tuple(search.merged(rows.argmax(1), most)[-aspects:].tolist())
