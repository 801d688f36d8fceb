"""A fitted dyadic model as a file."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.dyads.fitted import FittedDyads, Rows
from pgmm.dyads.listings import listing_of
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.features.tables.covariates import Covariates
from pgmm.features.tables.table import Table, label_text
from pgmm.inference.dyadic.covariate_initialiser import CovariateInitialiser
from pgmm.inference.dyadic.em import DyadicFit
from pgmm.inference.dyadic.initialiser import Initialiser
from pgmm.inference.dyadic.own_initialiser import OwnInitialiser
from pgmm.inference.dyadic.own_program import OwnProgram, bound
from pgmm.inference.dyadic.own_sites import OwnSites, read_sites
from pgmm.inference.dyadic.sampling import SampledInitialiser
from pgmm.io.codec import flatten, unflatten
from pgmm.io.prior_files import describe_priors, restore_priors
from pgmm.io.storage import write_file
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.latent_dirichlet import LatentDirichlet
from pgmm.models.families.priors import Priors

KIND = "dyads"
LISTED = 20  # items of each class, which `top` prints without building the model
RECORD = ("sizes", "curve", "held_out_perplexity", "columns", "inference")


def save_fitted(
    path: PathName, fitted: FittedDyads, summary: Mapping[str, Any], arguments: Mapping[str, Any]
) -> None:
    """Write a fitted dyadic model. Of the user's factors, only the names are kept."""
    training, members = fitted.training, []
    arrays = flatten("pairs", {"x": training.x, "y": training.y, "count": training.count})
    for number, fit in enumerate(fitted.rows.fits):
        if isinstance(fit.program, OwnProgram):
            program = describe_own(fit)
        else:
            names = [f.name for f in fields(fit.program) if f.name not in ("factors", "priors")]
            program = {name: getattr(fit.program, name) for name in names}
        groups = {
            "program": {k: program.pop(k) for k in [*program] if isinstance(program[k], Tensor)},
            "parameters": fit.parameters,
            "memberships": {k: v for k, v in fit.memberships.items() if k != "weights"},
            "draws": fit.draws if fit.draws and not number else {},
        }
        arrays |= flatten(str(number), groups)
        run = {"trace": fit.objectives, "converged": fit.converged}
        members.append(
            {"program": program, "sampled": isinstance(fit.program, LatentDirichlet), **run}
        )
    every_site = {k: v for fit in fitted.rows.fits for k, v in fit.parameters.items()}
    priors, prior_arrays = describe_priors(fitted.rows.fits[0].program.priors, every_site)
    header = {
        "priors": priors,
        "model": summary["model"],
        "arguments": arguments,
        "factors": sorted(fitted.initialiser.factors),
        "settings": fitted.settings,
        "record": fitted.record,
        "members": members,
        "names": fitted.given_names,
        "listing": {"summary": summary, **listing_of(fitted, LISTED)},
        "x_labels": _plain(training.x_labels),
        "y_labels": _plain(training.y_labels),
    }
    if known := fitted.initialiser.covariates:
        header["covariates"] = {"columns": known.columns, "labels": known.labels.tolist()}
        arrays["covariates"] = known.features
    header["intake"] = fitted.preprocessor.described()
    if fitted.preprocessor.rarity is not None:
        arrays["rarity"] = fitted.preprocessor.rarity
    write_file(path, KIND, header, prior_arrays | arrays)


def restore_fitted(
    path: PathName,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
    initialiser: Initialiser,
    own: Priors | None,
) -> FittedDyads:
    """Rebuild a fitted model. Damage raises ``KeyError``, ``TypeError`` or ``ValueError``."""
    if missing := set(header["factors"]) ^ set(initialiser.factors):
        raise InputError(
            f"{os.fspath(path)}: was fitted with the factors {header['factors']}, and "
            f"{sorted(missing)} do not match; give them as pgmm.load(path, factors=...)"
        )
    try:
        priors = restore_priors(header["priors"], arrays, own)
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from error
    try:
        return _restore(header, arrays, initialiser, priors)
    except OtherProgramError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from error
    except InputError as error:
        raise ValueError(error) from error


def _restore(
    header: Mapping[str, Any], arrays: Mapping[str, Array], initialiser: Initialiser, priors: Priors
) -> FittedDyads:
    labels = header["x_labels"], header["y_labels"]
    if not all({*map(type, side)} <= {str, int} for side in labels):
        raise ValueError("a label is neither text nor a whole number")
    entries = arrays["pairs.count"], (arrays["pairs.x"], arrays["pairs.y"])
    training = Dyads.of(Table(sparse.coo_array(entries, tuple(map(len, labels))), *labels))

    if described := header["covariates"]:
        known = Covariates(
            described["columns"], pd.Index(described["labels"]), arrays["covariates"]
        )
        if known.features.shape != (len(known.labels), len(known.names)):
            raise ValueError("the covariates do not fit their labels")
        initialiser = CovariateInitialiser(initialiser.factors, covariates=known)
    if all_sampled := header["members"][0]["sampled"]:
        bursts = header["intake"]["weighting"] == "bursts"
        initialiser = SampledInitialiser(
            initialiser.factors, covariates=initialiser.covariates, bursts=bursts
        )

    def group(number: int, name: str, least: float = 0) -> dict[str, Tensor]:
        chosen = unflatten(f"{number}.{name}", arrays)
        if not all(
            v.is_floating_point() and v.isfinite().all() and v.min() >= least
            for v in chosen.values()
        ):
            raise ValueError("an array is not of probabilities")
        return chosen

    fits = []
    for number, member in enumerate(header["members"]):
        trace, converged = [*map(float, member["trace"])], bool(member["converged"])
        if isinstance(initialiser, OwnInitialiser):
            values, classes = group(number, "parameters", -np.inf), group(number, "memberships")
            fit = DyadicFit(
                bound(None, initialiser.layout, training), values, {}, classes, trace, converged
            )
            fits.append(
                restore_own(
                    initialiser.function,
                    initialiser.layout,
                    training,
                    group(number, "program"),
                    fit,
                )
            )
            continue
        plain = {k: tuple(v) if isinstance(v, list) else v for k, v in member["program"].items()}
        kind = (
            LatentDirichlet if member["sampled"] and not all_sampled else initialiser.program_type
        )
        program = kind(
            **plain,
            **group(number, "program", -np.inf if described else 0),
            factors=initialiser.factors,
            priors=priors,
        )
        parameters, memberships = group(number, "parameters", -np.inf), group(number, "memberships")
        if any(value.min() < 0 for site, value in parameters.items() if site != "effects"):
            raise ValueError("an array is not of probabilities")
        expected = {
            name: value.shape
            for family in program.families(training.shape)
            for name, value in family.maximise().items()
        }
        above = {
            site: prior.batch_shape for site, prior in getattr(program, "hyperpriors", {}).items()
        }
        expected |= above
        for site, size in zip(program.cluster_sites, training.shape, strict=False):
            expected[site] = torch.Size([size, *expected[f"{site}_probability"]])
        if not program.cluster_sites:
            expected["aspect"] = expected["aspect_given_x"]
        if {name: value.shape for name, value in (parameters | memberships).items()} != expected:
            raise ValueError("the arrays do not fit the program")
        draws = group(number, "draws", -np.inf)
        wanted = above | {"share": expected["aspect"][1:]} if above and not number else {}
        if any(draws[site].shape[1:] != shape for site, shape in wanted.items()):
            raise ValueError("the draws do not fit the program")
        fits.append(
            DyadicFit(program, parameters, {}, memberships, trace, converged, draws or None)
        )
    record = {name: header["record"][name] for name in RECORD}
    measure = initialiser.measure
    record["curve"] = [
        {"sizes": [*map(int, point["sizes"])], measure: float(point[measure])}
        for point in record["curve"]
    ]
    if record["held_out_perplexity"] is not None:
        record["held_out_perplexity"] = float(record["held_out_perplexity"])
    record["columns"] = [*record["columns"]]
    names = initialiser.defaults(training, tuple(record["sizes"]))
    settings = {name: float(header["settings"][name]) for name in names}
    if points := header["record"].get("coherence_curve"):
        record["coherence_curve"] = [
            {"classes": int(p["classes"]), "coherence": float(p["coherence"])} for p in points
        ]
    preprocessor = Preprocessor.restored(header, arrays.get("rarity"))
    given = {
        side: {int(k): str(v) for k, v in own.items()} for side, own in header["names"].items()
    }
    fitted = FittedDyads(
        initialiser, training, settings, Rows(fits), record, {}, preprocessor, given_names=given
    )
    if not math.isclose(fitted.y_share.sum(), 1, rel_tol=1e-6):
        raise ValueError("the probabilities do not sum to one")
    return fitted


def _plain(labels: pd.Index) -> list[str | int]:
    """Whole numbers stay numbers, and any other label becomes the text that it is matched by."""
    return [label if type(label) in (str, int) else label_text(label) for label in labels.tolist()]


def describe_own(fit: DyadicFit) -> dict[str, Any]:
    """The entries that stand for a built-in program's fields."""
    assert isinstance(fit.program, OwnProgram)
    weights, items = fit.program.mixture(fit.parameters, fit.memberships)
    return {"weights": weights, "items": items, **asdict(fit.program.layout)}


def layout_in(header: Mapping[str, Any]) -> OwnSites:
    """The sites of a user's program, as a file's header gives them."""
    plain = header["members"][0]["program"]
    return OwnSites(**plain | {"axes": {k: tuple(v) for k, v in plain["axes"].items()}})


def restore_own(
    function: Any, layout: OwnSites, training: Dyads, saved: Mapping[str, Tensor], fit: DyadicFit
) -> DyadicFit:
    """Give the fit its program. A function must predict what the saved one did."""
    weights, items = saved["weights"], saved["items"]
    [memberships] = fit.memberships.values()
    shapes = (len(weights), items.shape[1]), memberships.shape, weights.shape[1]
    if shapes != (training.shape, (training.shape[0], layout.classes), len(items)):
        raise ValueError("the arrays do not fit the table")
    if function is None:
        stored = bound(None, layout, training, items)
        return fit._replace(program=stored, memberships=fit.memberships | {"weights": weights})
    program, found = bound(function, layout, training), read_sites(function, training)
    same = (found.site, found.classes, found.axes) == (layout.site, layout.classes, layout.axes)
    if not same or not all(
        map(_close, program.mixture(fit.parameters, fit.memberships), (weights, items))
    ):
        raise OtherProgramError(
            f"was fitted with another program, whose sites were {[*layout.axes]} and "
            f"{layout.site!r}, of {layout.classes} classes; give that one, or none"
        )
    return fit._replace(program=program)


class OtherProgramError(InputError):
    """The file is sound, and the program is not its own."""


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first.double(), second.double(), 1e-4)
