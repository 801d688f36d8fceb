"""The result of an inference method as a file."""

import os

import numpy as np

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.inference.problem import Result
from pgmm.io.codec import flatten, unflatten
from pgmm.io.migrations import Content
from pgmm.io.storage import DAMAGE, write_file

KIND = "result"
GROUPS = "parameters", "draws", "sample_stats"


def save(result: Result, path: PathName) -> None:
    """Write what an inference method returned, for ``pgmm.load``. The program is not kept."""
    if not isinstance(result, Result):
        raise InputError(f"expected a Result, not {type(result).__name__}; models have .save")
    sites = {group: [*getattr(result, group)] for group in GROUPS}
    arrays = flatten("objectives", np.array(result.objectives, float))
    for group in GROUPS:
        arrays |= flatten(group, getattr(result, group))
    plain = {"method": result.method, "converged": bool(result.converged)}
    write_file(path, KIND, plain | {"sites": sites, "m_steps": result.m_steps}, arrays)


def restore_result(path: PathName, content: Content) -> Result:
    """Rebuild a ``Result`` from its file's content."""
    header, arrays = content
    try:
        stored = {group: unflatten(group, arrays) for group in GROUPS}
        values = {g: {site: stored[g][site] for site in header["sites"][g]} for g in GROUPS}
        objectives, steps = arrays["objectives"].tolist(), dict(header["m_steps"])
        return Result(
            header["method"],
            objectives=objectives,
            converged=header["converged"],
            m_steps=steps,
            **values,
        )
    except DAMAGE as error:
        raise InputError(f"{os.fspath(path)}: damaged ({error!r}); save it again") from error
