"""The estimator that learns an object from unlabelled photos and finds it in new ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pyro import poutine
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.threads import own_threads, runs_of
from pgmm.detection.label_map import LabelMap
from pgmm.detection.records import Detection
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import (
    Extracted,
    Image,
    Images,
    Source,
    extract,
    extract_named,
    list_images,
    list_sources,
)
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import BATCH, Read
from pgmm.grammar.explanation import Explanation, explain
from pgmm.grammar.files import FittedGrammar
from pgmm.grammar.label_settings import with_labels
from pgmm.grammar.learning import learn, training_photos, warn_unless_something_recurs
from pgmm.grammar.naming import named_like
from pgmm.grammar.sketch import Sketch
from pgmm.grammar.starts import Start
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.methods.base import Method, warn_unless_converged
from pgmm.inference.problem import Problem
from pgmm.io.migrations import Content
from pgmm.io.prior_files import prior_names
from pgmm.io.storage import read_file
from pgmm.labels.reading import GivenLabels
from pgmm.models.families.base import Parameters
from pgmm.models.families.priors import Priors
from pgmm.models.grammar.appearance import Appearance
from pgmm.models.grammar.factors import Factor
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes


class GrammarModel(BaseEstimator):  # type: ignore[misc]
    """A Probabilistic Grammar-Markov Model (Zhu, Chen and Yuille).

    Images are any mix of paths of files or folders, RGB or grey arrays, and ``Features``.

    Args:
        features: ``"sift"``, ``"dinov2"``, or an extractor.
        pose: ``"upright"`` (any position and scale; the default) or ``"any"`` (also rotation).
        background: ``"generic"`` (built in; the default), ``"self"`` (the training photos),
            ``"uniform"``, or images without the object.
        max_aspects: the most aspects that are learnt; by default one for each kind of photo, and
            up to three more.
        categories: how many to look for. With SIFT, it is the most.
        mirror, zoom: whether detection also looks at the mirror image, and with SIFT more closely
            at large photos. Both are on, unless there are ``factors`` or a preset.
        patches: about how many DINOv2 sees of a photo. ``"auto"`` follows the labelled boxes.
        preset: ``"paper"`` makes the paper's choices the defaults of the other arguments.
        geometry, appearance, pursuit: objects that replace the defaults.
        factors: the user's own factors, by name. They change what is learnt and detected.
        priors: distributions by site, which replace the defaults.
        program: a function of ``(grammar, scenes)`` that takes the place of ``score_scenes``
            throughout, so it must take a grammar of any size. Its own sites are fitted too.
        inference: ``"em"``, ``"gradient-em"``, ``"map"``, ``"svi"``, ``"gibbs"``, ``"nuts"``,
            or a method of ``pgmm.inference``. It fits the settled structure.
        start: a ``Sketch`` or a fitted model, whose structure is fitted instead of a new one. Its
            components are the defaults of the other arguments. On fewer photos than it was learnt
            from, its values are the priors.
        grow: whether that structure is grown further.
        seed: makes learning repeatable.
    """

    _file: Path | None = None  # that it was read from

    def __init__(
        self,
        *,
        features: str | Extractor = "sift",
        pose: str | None = None,
        background: Images | None = None,
        max_aspects: int | None = None,
        categories: int | Literal["auto"] = "auto",
        mirror: bool | None = None,
        zoom: bool | None = None,
        patches: int | Literal["auto"] = "auto",
        preset: str | None = None,
        geometry: Geometry | None = None,
        appearance: Appearance | None = None,
        pursuit: Pursuit | None = None,
        factors: Mapping[str, Factor] | None = None,
        priors: Priors | None = None,
        program: Callable[[Grammar, Scenes], Any] | None = None,
        inference: str | Method = "em",
        start: "Sketch | GrammarModel | None" = None,
        grow: bool = False,
        seed: int = 0,
    ) -> None:
        self.features = features
        self.pose = pose
        self.background = background
        self.max_aspects = max_aspects
        self.categories = categories
        self.mirror = mirror
        self.zoom = zoom
        self.patches = patches
        self.preset = preset
        self.geometry = geometry
        self.appearance = appearance
        self.pursuit = pursuit
        self.factors = factors
        self.priors = priors
        self.program = program
        self.inference = inference
        self.start = start
        self.grow = grow
        self.seed = seed

    @exclusive()
    def fit(
        self,
        images: Images,
        y: object = None,
        *,
        labels: GivenLabels | None = None,
        complete: bool | None = None,
        encoding: str | None = None,
        progress: Progress = silent,
    ) -> Self:
        """Learn structure and parameters. Unreadable and blank photos are named and skipped.

        ``labels``, for DINOv2, are files or folders, ``Label`` objects, or names by photo.
        ``complete`` says whether their photos have a box for every object; by default those of
        COCO, VOC and YOLO files do. ``encoding`` is that of the files.
        """
        config, images = Configuration.of(self.get_params(deep=False)), list_images(images)
        config = replace(config, sources={each.name: each for each in list_sources(images)})
        if complete and labels is None:
            raise InputError("complete (--complete) describes labels; give them (--labels)")
        if labels is not None:
            config = with_labels(config, labels, images, encoding, complete)
        photos = training_photos(config, progress)
        with poutine.block(), own_threads():
            detector, background, history, result = learn(photos, config, progress)

        warn_unless_converged(result)
        if not config.labels:
            warn_unless_something_recurs(history, config)
        if isinstance(self.start, GrammarModel) and not config.layered:
            detector = named_like(self.start._fitted.detector, detector, config.extractor, photos)
        if self.start and (count := len(detector.label_map.names)) > (config.categories or count):
            raise InputError(
                f"with those that the start keeps there are {count} categories; raise categories "
                "(--categories), or merge some with pgmm categories"
            )
        training = self._record(config, len(photos), background, history)
        self._learnt = FittedGrammar(config.extractor, detector, training)
        self._draws = result.draws
        return self

    def _record(
        self, config: Configuration, photos: int, background: str, history: list[Step]
    ) -> dict[str, Any]:
        return {
            "photos": photos,
            "background": background,
            "preset": self.preset,
            "max_aspects": config.max_aspects,
            "arguments": {
                "categories": config.categories or "auto",
                "mirror": self.mirror,
                "zoom": self.zoom,
            }
            | ({"patches": config.patches} if config.patches else {}),
            "seed": config.seed,
            "inference": config.method.name,
            "history": [{**step._asdict(), "nodes": [*step.nodes]} for step in history],
        }

    def __sklearn_clone__(self) -> Self:
        """A fitted ``start`` is an argument like any other, so it keeps its fit."""
        arguments = self.get_params(deep=False)
        start = arguments.pop("start")
        return type(self)(
            **{k: clone(v, safe=False) for k, v in arguments.items()}, start=copy(start)
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learnt")

    @property
    def _fitted(self) -> FittedGrammar:
        check_is_fitted(self)
        return self._learnt

    @property
    def grammar_(self) -> Grammar:
        """The learnt structure: the first argument of the Pyro programs."""
        return self._fitted.detector.grammar

    @property
    def parameters_(self) -> Parameters:
        """The learnt values of the programs' continuous sites, for ``poutine.condition``."""
        return self._fitted.detector.sites

    @property
    def n_categories_(self) -> int:
        """How many kinds of object were found."""
        return len(self.category_names_)

    @property
    def category_names_(self) -> list[str]:
        """What each category is called in every output."""
        return self._fitted.detector.label_map.titles

    @property
    def category_shares_(self) -> Array:
        """Each category's share of the objects that were learnt from."""
        detector = self._fitted.detector
        shares = np.bincount(np.add(detector.label_map.of_group, 1), detector.groups.shares)[1:]
        return np.asarray(shares / shares.sum())

    def edit_categories(
        self,
        *,
        names: Mapping[int | str, str] | None = None,
        merge: Iterable[Iterable[int | str]] = (),
        split: Iterable[int | str] = (),
        drop: Iterable[int | str] = (),
    ) -> Self:
        """Change what is reported, without the photos. Categories go by number or by name.

        The numbers are those before the edit. The lesser half of a split comes last.
        """
        detector = self._fitted.detector
        edited = detector.label_map.edited(detector.groups, names or {}, merge, split, drop)
        self._set_label_map(edited)
        return self

    def _set_label_map(self, edited: LabelMap | None) -> None:
        self._learnt = replace(self._fitted, detector=replace(self._fitted.detector, edited=edited))

    @property
    def draws_(self) -> Parameters:
        """``(chains, draws, *shape)`` samples, after a fit by a method that gives a posterior."""
        check_is_fitted(self)
        return self._draws

    @exclusive()
    def problem(self, images: Images, *, progress: Progress = silent) -> Problem:
        """The program on these images, for an inference method. It starts at the fitted values."""
        return self._fitted.detector.problem(self.scenes(images, progress=progress))

    @exclusive()
    def explain(self, image: Image) -> Explanation:
        """One image's posterior over aspects and correspondences."""
        if len(listed := list_images(image)) != 1:
            raise InputError(f"explain takes one image, not {len(listed)}")
        [(name, features, error)] = extract(listed, self._fitted.extractor)
        if features is None:
            raise InputError(f"{name}: {error}")
        read = Read(Source(name, listed[0]), name, features)
        return explain(self._fitted.detector, read, self._fitted.extractor, listed[0])

    def detect(
        self,
        images: Images,
        *,
        min_probability: float = 0.5,
        max_objects: int | None = None,
        min_further: float = 0.5,
        masks: bool = False,
        progress: Progress = silent,
    ) -> list[Detection]:
        """A record for each image, in order, holding the objects that reach ``min_probability``.

        Those after an image's best also need ``min_further``. ``masks`` adds their outlines.
        """
        records = self.iter_detect(
            images,
            min_probability=min_probability,
            max_objects=max_objects,
            min_further=min_further,
            masks=masks,
            progress=progress,
        )
        with own_threads():
            return [*records]

    def iter_detect(
        self,
        images: Images,
        *,
        min_probability: float = 0.5,
        max_objects: int | None = None,
        min_further: float = 0.5,
        masks: bool = False,
        progress: Progress = silent,
    ) -> Iterator[Detection]:
        """The records of :meth:`detect`, as they become ready."""
        learnt = self._fitted
        yield from learnt.detector.scan(
            images,
            learnt.extractor,
            min_probability=min_probability,
            max_objects=max_objects,
            min_further=min_further,
            masks=masks,
            progress=progress,
        )

    def predict(self, images: Images) -> Array:
        """The category of each image's best object, or -1 for none."""
        records = self.iter_detect(images, max_objects=1)
        return np.array([r.objects[0].category if r.objects else -1 for r in records], int)

    def predict_proba(self, images: Images) -> Array:
        """``(images, categories + 1)`` probabilities for even prior odds; the last is for none."""
        nothing = [0.0] * self.n_categories_
        records = self.iter_detect(images, max_objects=1)
        rows = [[*(r.categories or nothing), 1 - r.probability] for r in records]
        return np.reshape(rows, (-1, len(nothing) + 1))

    @exclusive()
    def score(self, images: Images, y: object = None) -> float:
        """The readable images' mean log ratio of the whole model to the background."""
        extractor, sources = self._fitted.extractor, list_sources(images)
        items = zip(sources, extract_named(sources, extractor, silent), strict=True)
        read = (Read(source, name, own) for source, (name, own, _) in items if own is not None)
        ratios = [self._fitted.detector.log_ratios(run, extractor) for run in runs_of(read, BATCH)]
        if not ratios:
            raise InputError("no readable photos to score; give at least one")
        return float(np.concatenate(ratios).mean())

    @exclusive()
    def sample(self, count: int = 1, *, seed: int = 0) -> list[Features]:
        """Draw scenes of features from the model."""
        return self._fitted.detector.sample(count, seed)

    @exclusive()
    def scenes(self, images: Images, *, progress: Progress = silent) -> Scenes:
        """The readable images as the second argument of ``score_scenes``."""
        photos = _readable([*extract(images, self._fitted.extractor, progress)])
        if not photos:
            raise InputError("no readable photos to encode; give at least one")
        detector, extractor = self._fitted.detector, self._fitted.extractor
        if isinstance(extractor, Dinov2) and not detector.gives_masks:  # a file of format 3
            photos = [*map(extractor.most_salient, photos)]
        return detector.scenes(photos)[1]

    def summary(self) -> dict[str, Any]:
        """What was learnt and how, as JSON values."""
        learnt, components = self._fitted, self.grammar_.components
        *shares, absent = self.parameters_["aspect_probability"].tolist()
        observed = self.parameters_["observed_probability"][:, 0].split(self.grammar_.chains.sizes)
        return {
            "kind": "grammar",
            "features": type(learnt.extractor).__name__,
            "geometry": type(components.geometry).__name__,
            "pose": "any" if components.geometry.rotation_invariant else "upright",
            "dimensions": len(components.part_covariance),
            "appearance": type(components.appearance).__name__,
            "factors": sorted(components.factors),
            "priors": prior_names(components.priors),
            "threshold": learnt.detector.calibration.threshold,
            "categories": self.n_categories_,
            "names": self.category_names_,
            "ownership": learnt.detector.gives_masks,
            "mirror": learnt.detector.searched.mirrors,
            "zoom": learnt.detector.zoom_cost is not None,
            "no_object_share": absent,
            "aspects": [
                {
                    "category": learnt.detector.category_of(aspect),
                    "nodes": len(seen),
                    "share": share,
                    "observed_probability": seen.tolist(),
                }
                for aspect, (share, seen) in enumerate(zip(shares, observed, strict=True))
            ],
            "patches": getattr(learnt.extractor, "count", None)
            if learnt.detector.gives_masks
            else None,
            **learnt.detector.described(),
            **learnt.training,
        }

    def save(self, path: PathName) -> None:
        """Write one safetensors file that holds all that detection needs."""
        listing = {"summary": self.summary(), "shares": self.category_shares_.tolist()}
        self._fitted.save(path, listing)

    def _as_start(self) -> Start:
        learnt, earlier = self._fitted, self.grammar_.earlier
        start = learnt.detector.as_start(learnt.extractor, learnt.training["background"])
        return replace(start, photos=learnt.training["photos"] + (earlier.photos if earlier else 0))


def load_grammar(path: PathName, content: Content | None = None, **own: Any) -> GrammarModel:
    """Read a file that must hold a grammar, with the components that the user wrote."""
    learnt = FittedGrammar.restore(path, content or read_file(path, "grammar"), own)
    components, training = learnt.detector.grammar.components, learnt.training
    model = GrammarModel(
        features=learnt.extractor,
        geometry=components.geometry,
        appearance=components.appearance,
        factors=own.get("factors"),
        priors=components.priors or None,
        program=components.program,
        background=None if training["background"] == "sketch" else training["background"],
        **{name: training[name] for name in ("max_aspects", "preset", "inference", "seed")},
        **training["arguments"],
    )
    model._learnt, model._draws, model._file = learnt, {}, Path(path).absolute()
    return model


def _readable(batch: list[Extracted]) -> list[Features]:
    return [item.features for item in batch if item.features is not None]
