"""ArviZ 0.23 (``InferenceData``) and 1.x (``DataTree``) behind the same few functions."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, replacing
from pgmm.features.tables.table import label_text
from pgmm.io.storage import check_writable, writing


@cache
def arviz() -> Any:
    """Import ArviZ. Version 0.23 warns on import, and fails if it cannot write to its cache."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            import arviz
        except OSError:
            before = os.environ.get("XDG_CACHE_HOME")
            with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
                try:
                    import arviz
                finally:
                    del os.environ["XDG_CACHE_HOME"]
                    os.environ.update({} if before is None else {"XDG_CACHE_HOME": before})
    return arviz


def _is_tree() -> bool:
    return not arviz().__version__.startswith("0.")


def dataset(
    values: Mapping[str, Array],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Iterable[Any]],
    *,
    sampled: bool = True,
) -> xr.Dataset:
    """One of ArviZ's groups. If ``sampled``, each array starts with the chains and draws."""
    leading = ["chain", "draw"] * sampled
    variables = {}
    for name, array in values.items():
        unnamed = (f"{name}_dim_{axis}" for axis in range(array.ndim - len(leading)))
        variables[name] = [*leading, *dims.get(name, unnamed)], array
    group = xr.Dataset(variables)
    return group.assign_coords(
        {dim: storable(coords.get(str(dim), range(size))) for dim, size in group.sizes.items()}
    )


def storable(labels: Iterable[Any]) -> Array:
    """Whole numbers, or else text that netCDF can hold."""
    labels = [*labels]
    if all(isinstance(label, int | np.integer) and abs(int(label)) < 2**63 for label in labels):
        return np.array(labels, np.int64)
    texts = (label if isinstance(label, str) else label_text(label) for label in labels)
    return np.array(
        [text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\0") for text in texts],
        object,
    )


def as_inference_data(groups: Mapping[str, xr.Dataset]) -> Any:
    """The container that the installed ArviZ works on."""
    return xr.DataTree.from_dict(dict(groups)) if _is_tree() else arviz().InferenceData(**groups)


def groups_of(result: Any) -> dict[str, xr.Dataset]:
    """The groups of an ``InferenceData`` or a ``DataTree``, by name."""
    if isinstance(result, xr.DataTree):
        groups = {str(name): child.to_dataset() for name, child in result.children.items()}
    else:
        groups = {name: result[name] for name in getattr(result, "_groups", ())}
    if "posterior" not in groups:
        raise InputError(f"expected what pgmm.diagnose returns, not {type(result).__name__}")
    return groups


def write_netcdf(result: Any, path: PathName) -> None:
    """Write a result's groups to a netCDF file, atomically."""
    check_writable(path)
    with writing(path), replacing(Path(path)) as temporary:
        xr.DataTree.from_dict(groups_of(result)).to_netcdf(temporary, engine="h5netcdf")


def leave_one_out(result: Any) -> tuple[float, Array]:
    """The expected log predictive density, and each unit's Pareto k."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the values of k say the same
        loo = arviz().loo(result, pointwise=True, reff=1.0)
    return float(loo.elpd if _is_tree() else loo.elpd_loo), np.asarray(loo.pareto_k)
