"""What a grammar's model file holds. The layout is described in docs/architecture.md."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName
from pgmm.detection.label_map import LabelMap
from pgmm.features.attributed import Extractor
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.extractors.sift import KadirBradySift
from pgmm.features.extractors.views import mirror_of
from pgmm.grammar.arrays import background_from
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.detector import Detector
from pgmm.grammar.keypoint_detector import NONE, KeypointDetector
from pgmm.grammar.outlines import DIRECTIONS
from pgmm.inference.grammar.own_program import with_own_sites
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.io.codec import flatten, unflatten
from pgmm.io.migrations import Arrays, Content, Header
from pgmm.io.prior_files import describe_priors, restore_priors
from pgmm.io.storage import DAMAGE, write_file
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.appearance import GaussianAppearance, StudentTAppearance
from pgmm.models.grammar.clutter import ExponentialClutter, PoissonClutter
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.grammar import Components, Earlier, Grammar
from pgmm.models.grammar.scenes import as_double
from pgmm.models.grammar.template import Template
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry

TRAINING = ("photos", "background", "preset", "max_aspects", "seed", "history", "inference")
ARGUMENTS = ("categories", "mirror", "zoom", "patches")  # kept as given, for learning again
BUILT_IN: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        KadirBradySift,
        Dinov2,
        ConditionalGeometry,
        TripletVectorGeometry,
        GaussianAppearance,
        StudentTAppearance,
        PoissonClutter,
        ExponentialClutter,
    )
}


@dataclass(frozen=True, eq=False)
class FittedGrammar:
    """A fitted model. ``training`` is a JSON record of how it was learnt."""

    extractor: Extractor
    detector: Detector
    training: dict[str, Any]

    def save(self, path: PathName, listing: Mapping[str, Any]) -> None:
        """Write the model's file. Of the user's own code, only the names are kept."""
        detector, components = self.detector, self.detector.grammar.components
        priors, prior_arrays = describe_priors(components.priors, detector.sites)
        mirror_cost = detector.grammar.mirror_cost if detector.searched.mirrors else None
        header = {
            "features": _describe(self.extractor),
            "geometry": _describe(components.geometry),
            "appearance": _describe(components.appearance),
            "clutter": _describe(components.clutter),
            "factors": sorted(components.factors),
            "priors": priors,
            "program": getattr(components.program, "__name__", "own")
            if components.program
            else None,
            "feature_count": components.feature_count,
            "nodes": detector.grammar.chains.sizes,
            "dp": asdict(detector.dp),
            "calibration": asdict(detector.calibration),
            "categories": detector.categories,
            "offsets": detector.offsets.tolist(),
            "views": {"mirror_cost": mirror_cost, "zoom_cost": detector.zoom_cost},
            "catalogue": detector.edited and asdict(detector.edited),
            "sites": bool(detector.grammar.categories),
            "training": self.training,
            "listing": listing,
        }
        arrays = {
            **prior_arrays,
            **flatten("background", components.background),
            **flatten("part_covariance", components.part_covariance),
            **flatten("template", Template.join(detector.grammar.templates)),
            **flatten("parameters", detector.parameters),
        }
        if earlier := detector.grammar.earlier:
            header["earlier"] = earlier.photos
            arrays |= flatten("earlier", earlier.values)
        own_header, own_arrays = detector.stored()
        write_file(path, "grammar", header | own_header, arrays | own_arrays)

    @classmethod
    def restore(cls, path: PathName, content: Content, own: Mapping[str, Any]) -> "FittedGrammar":
        """Rebuild it from a file's content, taking the user's own components from ``own``."""
        header, arrays = content
        try:
            training = {name: header["training"][name] for name in TRAINING}
            training["history"] = [_step(**step) for step in training["history"]]
            given = header["training"]["arguments"]
            training["arguments"] = {name: given[name] for name in ARGUMENTS if name in given}
            extractor = _restore("features", header, own)
            return cls(extractor, _detector(header, arrays, extractor, own), training)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from error
        except DAMAGE as error:
            raise InputError(f"{os.fspath(path)}: damaged ({error}); learn it again") from error


def _step(move: str, nodes: list[int], photos: int, score: float) -> dict[str, Any]:
    return {"move": move, "nodes": [*map(int, nodes)], "photos": int(photos), "score": float(score)}


def _detector(
    header: dict[str, Any], arrays: dict[str, Array], extractor: Extractor, own: Mapping[str, Any]
) -> Detector:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds numbers that are not finite")
    as_stored = "priors.", "ownership."
    arrays = {k: v if k.startswith(as_stored) else v.astype(float) for k, v in arrays.items()}
    factors = own.get("factors") or {}
    if sorted(factors) != header["factors"]:
        raise InputError(
            f"learnt with the factors {header['factors']}, and a model file holds no code; "
            "give the same ones in Python, by pgmm.load(path, factors={...})"
        )
    if bool(program := own.get("program")) != bool(name := header["program"]):
        raise InputError(
            f"learnt with the program {name!r}, and a model file holds no code; give it in "
            "Python, by pgmm.load(path, program=...)"
            if name
            else "was learnt without program=; leave that out"
        )
    costs = {name: float(cost) for name, cost in header["views"].items() if cost is not None}
    background, mirrors = background_from(arrays), "mirror_cost" in costs
    if mirrors and header["parts"] is None:
        background = replace(background, mirror=mirror_of(extractor, len(background.basis.mean)))
        mirrors = background.mirror is not None
    components = Components(
        background=background,
        part_covariance=torch.tensor(arrays["part_covariance"]),
        feature_count=header["feature_count"],
        factors=factors,
        program=program,
        priors=restore_priors(header["priors"], arrays, own.get("priors")),
        **{role: _restore(role, header, own) for role in ("geometry", "appearance", "clutter")},
    )
    nodes = Template(**unflatten("template", arrays))
    nodes = replace(nodes, position=torch.view_as_complex(nodes.position))
    rows = torch.arange(len(nodes)).split(header["nodes"])
    grammar = Grammar(components, tuple(nodes[aspect] for aspect in rows))
    parameters = unflatten("parameters", arrays)
    expected = {site: value.shape for site, value in grammar.maximise().items()}
    usual = {site: value for site, value in parameters.items() if site in expected or not program}
    if {site: value.shape for site, value in usual.items()} != expected:
        raise ValueError("its parameters do not fit its structure")
    if photos := float(header.get("earlier", 0)):
        values = unflatten("earlier", arrays)
        if photos < 0 or any(value.shape != expected[site] for site, value in values.items()):
            raise ValueError("its earlier fit does not fit its structure")
        grammar = replace(grammar, earlier=Earlier(values, photos))
    _check_values(grammar, usual)
    aspects, categories = len(grammar.templates), tuple(map(int, header["categories"]))
    if len(categories) != aspects or {*categories, NONE} != {
        *range(NONE, max(len({*categories} - {NONE}), 1))
    }:
        raise ValueError("its categories do not fit its aspects")
    on_tokens = header["parts"] is not None or "ownership.origin" in arrays
    kind = (_on_tokens if on_tokens else _on_keypoints)(header, arrays, components)
    grammar = replace(grammar, mirror_cost=abs(costs.get("mirror_cost", 0.0)))
    if on_tokens or header["sites"]:
        if min(categories) < 0:
            raise ValueError("an aspect has no category")
        grammar = replace(grammar, categories=categories, mirrors=mirrors)
    if program:
        _check_program(grammar, usual, parameters)
    edited = header["catalogue"] and LabelMap(
        **{k: tuple(v) for k, v in header["catalogue"].items()}
    )
    detector = kind(
        grammar,
        parameters,
        Calibration(**{name: float(value) for name, value in header["calibration"].items()}),
        ChainDP(**header["dp"]),
        categories,
        as_double(header["offsets"]).reshape(aspects),
        None if on_tokens else costs.get("zoom_cost"),
        edited,
    )
    if edited and len(edited.of_group) != len(detector.groups.kinds):
        raise ValueError("its categories do not fit its groups")
    return detector


def _on_keypoints(header: Header, arrays: Arrays, own: Components) -> Callable[..., Detector]:
    aspects, dimensions = len(header["nodes"]), len(own.part_covariance)
    if (outlines := header["outlines"]) is not None:
        outlines = np.array(outlines, float).reshape(aspects, DIRECTIONS)
    if (silhouettes := arrays.get("silhouettes")) is not None:
        silhouettes = silhouettes.reshape(aspects, dimensions + 1)
    return partial(KeypointDetector, outlines=outlines, silhouettes=silhouettes)


def _on_tokens(header: Header, arrays: Arrays, components: Components) -> Callable[..., Detector]:
    from pgmm.grammar.token_detector import TokenDetector  # with scikit-learn, which is slow
    from pgmm.grammar.token_files import ownership_from, scene_from, strays_from

    dimensions = len(components.part_covariance)
    parts = tuple((*map(int, own),) for own in header["parts"] or ())
    distinct = [len({*range(dimensions)} & {*own}) for own in parts]
    if not [*map(len, parts)] == distinct == header["nodes"]:
        raise ValueError("its parts do not fit its nodes")
    if header["outlines"] is not None:
        raise ValueError("it has both outlines and an ownership layer")
    sizes = max(map(int, header["categories"])) + 1, dimensions
    ownership, strays = ownership_from(arrays, *sizes), strays_from(arrays, *sizes)
    above = scene_from(header["scene"], arrays, ownership, components.priors)
    return partial(TokenDetector, ownership=ownership, strays=strays, parts=parts, **above)


def _check_program(grammar: Grammar, usual: Parameters, saved: Parameters) -> None:
    """A site without a saved value would be drawn anew for every photo."""
    found = with_own_sites(grammar, usual)
    own, kept = ({k: tuple(v[k].shape) for k in v if k not in usual} for v in (found, saved))
    if own != kept:
        raise InputError(f"learnt with a program that adds the sites {kept}, and this adds {own}")


def _check_values(grammar: Grammar, parameters: dict[str, torch.Tensor]) -> None:
    dimensions = grammar.components.background.basis.axes.shape[1]
    if grammar.components.part_covariance.shape != (dimensions, dimensions):
        raise ValueError("its appearance does not fit its background")
    for site, value in parameters.items():
        if site.endswith(".precision"):
            torch.linalg.cholesky(value)
        elif site.endswith(("_probability", "_rate")) and (value.min() < 0 or not value.any()):
            raise ValueError(f"its {site} is not positive")


def _describe(component: Any) -> dict[str, Any]:
    kind = type(component)
    if kind in BUILT_IN.values():
        return {"class": kind.__name__, "settings": asdict(component)}
    return {"own": f"{kind.__module__}.{kind.__qualname__}"}


def _restore(role: str, header: dict[str, Any], own: Mapping[str, Any]) -> Any:
    description = header[role]
    if "own" not in description:
        if description["class"] == "Dinov2" and type(given := own.get(role)) is Dinov2:
            saved = Dinov2(**description["settings"])
            if given.count not in (saved.count, Dinov2.count):
                raise InputError(f"it was learnt with count={saved.count}; give only the weights")
            return replace(saved, weights=given.weights)
        if type(own.get(role)) is Dinov2:
            raise InputError("it does not use DINOv2; leave out --weights, or features=")
        if own.get(role) is not None:
            raise InputError(f"it holds its {role} already; leave out {role}=")
        return BUILT_IN[description["class"]](**description["settings"])
    if own.get(role) is None:
        raise InputError(
            f"learnt with {description['own']}, and a model file holds no code; "
            f"give the same object in Python, by pgmm.load(path, {role}=...)"
        )
    if (name := type(own[role]).__name__) != description["own"].rpartition(".")[2]:
        message = f"the model was learnt with {description['own']}, and is given a {name}"
        warnings.warn(message, PgmmWarning, stacklevel=6)
    return own[role]
