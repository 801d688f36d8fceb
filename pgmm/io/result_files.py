"""The result of an inference method as a file."""

import os

import torch

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.inference.problem import Result
from pgmm.io.storage import DAMAGE, Content, write_file

KIND = "result"
GROUPS = "parameters", "draws", "sample_stats"


def save(result: Result, path: PathName) -> None:
    """Write what an inference method returned, for ``pgmm.load``. The program is not kept."""
    if not isinstance(result, Result):
        raise InputError(f"expected a Result, not {type(result).__name__}; models have .save")
    sites = {group: [*getattr(result, group)] for group in GROUPS}
    arrays = {
        f"{group}.{site}": getattr(result, group)[site].numpy(force=True)
        for group in GROUPS
        for site in sites[group]
    }
    arrays["objectives"] = torch.tensor(result.objectives, dtype=torch.float64).numpy()
    plain = {"method": result.method, "converged": bool(result.converged)}
    write_file(path, KIND, plain | {"sites": sites, "m_steps": result.m_steps}, arrays)


def restore_result(path: PathName, content: Content) -> Result:
    """Rebuild it."""
    header, arrays = content
    try:
        values = {
            group: {
                site: torch.tensor(arrays[f"{group}.{site}"]) for site in header["sites"][group]
            }
            for group in GROUPS
        }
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
