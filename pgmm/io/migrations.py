"""Pure steps that bring a stored header and its arrays to the latest format.

A step describes a format as it was released, so it uses nothing from the rest of pgmm.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array

Header = dict[str, Any]
Arrays = dict[str, Array]
Content = tuple[Header, Arrays]


def _grammar_1(header: Header, arrays: Arrays) -> Content:
    """Format 1 has the default priors, and was fitted by EM."""
    return header | {"priors": {}, "training": header["training"] | {"inference": "em"}}, arrays


def _grammar_2(header: Header, arrays: Arrays) -> Content:
    """Format 2 has one category, no outlines, and neither mirror nor zoom."""
    zeros = [0] * len(header["nodes"])
    return header | {"categories": zeros, "offsets": zeros, "outlines": None, "views": {}}, arrays


def _grammar_optional(header: Header, arrays: Arrays) -> Content:
    """Give a value to each entry that formats 3 to 5 may leave out."""
    header = dict.fromkeys(("program", "catalogue", "parts", "scene")) | {"sites": False} | header
    header["training"] = {"arguments": {}} | header["training"]
    if "ownership.looks" in arrays and not any(k.startswith("ownership.group_") for k in arrays):
        means = arrays["ownership.looks"]
        shares = np.eye(4)[[0] * len(means)]  # each cluster is the first of its four subclusters
        whole = shares[..., None] * means[:, None]
        arrays = arrays | {"ownership.group_looks": whole, "ownership.group_shares": shares}
    return header, arrays


def _dyads_1(header: Header, arrays: Arrays) -> Content:
    """Format 1 has the default priors, and was fitted by EM."""
    return header | {"priors": {}, "record": header["record"] | {"inference": "em"}}, arrays


def _dyads_optional(header: Header, arrays: Arrays) -> Content:
    """Give a value to each entry that formats 2 to 4 may leave out."""
    header = {"covariates": None, "excerpts": {}, "intake": {}} | header
    header["intake"] = {"text": None, "weighting": "counts"} | header["intake"]
    return header, arrays


def _dyads_3(header: Header, arrays: Arrays) -> Content:
    """Format 3 has no sampled fits, and no names."""
    members = [member | {"sampled": False} for member in header["members"]]
    return header | {"members": members, "names": {}}, arrays


# By kind of file: the last format that needs each step, and the step.
STEPS: dict[str, list[tuple[int, Callable[[Header, Arrays], Content]]]] = {
    "grammar": [(1, _grammar_1), (2, _grammar_2), (5, _grammar_optional)],
    "dyads": [(1, _dyads_1), (3, _dyads_3), (4, _dyads_optional)],
}


def migrate(header: Header, arrays: Arrays) -> Content:
    """Take every step that the file needs. Its ``format`` still says what wrote it."""
    for last, step in STEPS.get(header["kind"], ()):
        if header["format"] <= last:
            header, arrays = step(header, arrays)
    return header, arrays
