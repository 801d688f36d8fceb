"""The ownership layer, the proposer and the scene program in a file, checked when read."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.inference.problem import isolated
from pgmm.inference.scene.guide import Guide
from pgmm.inference.scene.posterior import SceneModel
from pgmm.io.codec import flatten, unflatten
from pgmm.models.families.base import Parameters, prior_modes
from pgmm.models.families.priors import Priors
from pgmm.models.ownership.programs import Anatomy
from pgmm.models.scene.program import GROUP, Candidates, Known, scene_families
from pgmm.objects.candidates import Proposer
from pgmm.objects.crops import SIDES, CropClassifier
from pgmm.objects.ownership import GROUPS, Ownership
from pgmm.objects.strays import Strays

INDICES = "categories", "owned"  # of what is known
GROUP_ARRAYS = "group_looks", "group_shares"
PLAIN_ARRAYS = "origin", "salience", "looks", "usual"  # of an ownership layer


def ownership_arrays(ownership: Ownership) -> dict[str, Array]:
    """The ownership layer under the prefix ``ownership``."""
    own = {name: getattr(ownership, name) for name in (*PLAIN_ARRAYS, *GROUP_ARRAYS)}
    own |= {"words": ownership.words, "parts": ownership.parts}
    return flatten("ownership", own)


def ownership_from(arrays: Mapping[str, Array], categories: int, parts: int) -> Ownership:
    """The reverse, for a grammar with so many categories and parts."""
    sites: list[Parameters] = [
        unflatten(f"ownership.{name}", arrays, lambda each: torch.tensor(each).float())
        for name in ("words", "parts")
    ]
    origin, salience, looks, usual = (arrays[f"ownership.{name}"] for name in PLAIN_ARRAYS)
    ownership, size = Ownership(origin, salience, sites[0], sites[1], looks, usual), len(origin)
    groups, shape = [arrays[f"ownership.{name}"] for name in GROUP_ARRAYS], (len(looks), GROUPS)
    if [own.shape for own in groups] != [(*shape, size), shape] or groups[1].max(1).min() <= 0:
        raise ValueError("its groups do not fit its kinds")
    ownership = replace(ownership, group_looks=groups[0], group_shares=groups[1])
    expected = {site: v.shape for site, v in prior_modes(ownership.vocabulary.families).items()}
    for site, value in prior_modes(Anatomy(parts, size).families).items():
        expected[site] = torch.Size([categories, *value.shape])
    values = sites[0] | sites[1]
    if (
        {site: value.shape for site, value in values.items()} != expected
        or (origin.shape, looks.shape, usual.shape) != ((size,), (categories, size), (categories,))
        or salience.shape not in ((size + 1,), (2, size + 1))
        or ownership.vocabulary.categories != categories
        or any(value.min() <= 0 for site, value in values.items() if site.endswith("probability"))
    ):
        raise ValueError("its ownership layer does not fit its grammar")
    return ownership


def strays_from(arrays: Mapping[str, Array], categories: int, parts: int) -> Strays:
    """Rebuild what ``flatten("strays", ...)`` wrote."""
    strays = Strays(**unflatten("strays", arrays))
    shapes = {getattr(strays, each.name).shape for each in fields(strays)}
    if shapes != {(categories, parts)} or min(strays.share.min(), strays.size_spread.min()) <= 0:
        raise ValueError("its strays do not fit its grammar")
    return strays


def scene_arrays(proposer: Proposer, scene: SceneModel) -> dict[str, Array]:
    """Under the prefixes ``guide``, ``crops``, ``scene`` and ``known``."""
    arrays = {site: value.numpy() for site, value in scene.weights.items()}
    arrays |= flatten("guide", proposer.guide.state_dict() if proposer.guide else {})
    if scene.known:
        known = scene.known._asdict() | {"candidates": scene.known.candidates._asdict()}
        arrays |= {k: v.astype(np.float16) for k, v in flatten("known", known).items()}
    return arrays | flatten("crops", proposer.crops or {})


def scene_from(
    header: Mapping[str, Any] | None,
    arrays: Mapping[str, Array],
    ownership: Ownership,
    priors: Priors,
) -> dict[str, Any]:
    """The reverse, as a ``TokenDetector``'s fields. A file of format 4 has no header."""
    categories, dimensions = ownership.looks.shape
    families = scene_families(categories, priors, not ownership.uses_salience)
    usual = prior_modes(families)
    if header is None:
        return {
            "proposer": Proposer(None, (*range(categories),)),
            "scene": SceneModel(families, usual),
        }
    guide, crops, known = None, None, None
    unguided = tuple(map(int, header["unguided"]))
    fits = {*unguided} <= {*range(categories)}
    if len({*unguided}) < categories:
        with isolated(0):
            guide = Guide(dimensions, categories)
        guide.load_state_dict(unflatten("guide", arrays))
    weights = {f"{GROUP}.{name}": value for name, value in unflatten(GROUP, arrays).items()}
    fits &= {k: v.shape for k, v in weights.items()} == {k: v.shape for k, v in usual.items()}
    if own := unflatten("crops", arrays, np.asarray):
        crops = CropClassifier(own["presence"], own["naming"], SIDES[SIDES.index(own["side"])])
        width = 3 * dimensions + 3
        fits &= crops.presence.shape == (categories + 1, width)
        fits &= crops.naming.shape == (categories, width)
    if not fits:
        raise ValueError("its scene program does not fit its grammar")
    if own := unflatten("known", arrays):
        rest = {k: own[k].long() if k in INDICES else own[k] for k in Known._fields[1:]}
        known = Known(Candidates(**unflatten("known.candidates", arrays)), **rest)
        if not 0 <= float(known.unchecked) <= 1:
            raise ValueError("its share of unchecked classes is none")
        with isolated(0), torch.no_grad():  # shapes that do not fit raise here
            SceneModel(families, weights, known).log_joint(weights)
    patches = tuple(Dinov2(count=count).count for count in header["further_patches"])
    return {
        "proposer": Proposer(guide, unguided, patches, crops, int(header["labelled_boxes"])),
        "scene": SceneModel(families, weights, known),
        "held_out": header["held_out"] and checked_figures(header["held_out"]),
    }


def checked_figures(held_out: Mapping[str, Any]) -> dict[str, Any]:
    """The figures on held-out photos, as the plain numbers that a file must hold."""
    classes = {
        str(name): {"objects": int(own["objects"])}
        | {k: float(own[k]) for k in ("precision", "recall")}
        for name, own in held_out["classes"].items()
    }
    return {"photos": int(held_out["photos"]), "classes": classes}
