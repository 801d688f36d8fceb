"""Any ``Formulas`` as parts of the kernel, which is compiled once for each set of them.

The kernel calls the functions below with a *tag*: an empty array whose type names the formulas.
numba then finds their code while it types the call, and inlines it. Every value is a vector, with
a lane for each of several candidates, or with one number in all its lanes.
"""

import hashlib
import inspect
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled_by_type, inlined
from pgmm._runtime.vector_kernel import loader, spreader
from pgmm.models.protocol import Formulas

LANES = 8  # the candidates of attributes, discs and scratch space are padded to a multiple
load, spread = loader(LANES), spreader(LANES)

Entries = tuple[tuple[int, int], ...]
_CODE: dict[str, dict[str, Callable[..., Any]]] = {}


def _tagged(name: str) -> Callable[..., Any]:
    return compiled_by_type(lambda tag: _CODE[next(iter(tag.dtype.fields))][name])


one_match, many_matches = map(_tagged, ("one_match", "many_matches"))
one_edge, many_edges, guide_of = map(_tagged, ("one_edge", "many_edges", "guide_of"))
edge_of, opening_y, triplet_y = map(_tagged, ("edge_of", "opening_y", "triplet_y"))
opening_form, triplet_form = map(_tagged, ("opening_form", "triplet_form"))
opening_value, triplet_value = map(_tagged, ("opening_value", "triplet_value"))


class Prepared(NamedTuple):
    """Formulas that the kernel can find: their tag, its name on disk, and an edge's length."""

    tag: Array
    variant: str | None
    edge_size: int


@cache
def prepare(formulas: Formulas, sizes: tuple[int, int], entries: tuple[Entries, ...]) -> Prepared:
    """For so many attributes and guides, and the entries of Q in openings and in triplets.

    Tuples in numba have fixed lengths, so the loops over them are written out as text. That also
    leaves out the entries of Q that are zero, and with them whatever only they need of y.
    """
    attributes, guides = sizes
    example = formulas.match(*torch.ones(attributes, dtype=torch.float64))
    edge_size = len(formulas.edge(example, example))
    y_size = len(formulas(torch.ones(guides, dtype=torch.float64), example, example))

    def each(size: int, text: str) -> str:
        return "".join(f"{text.format(n=n)}, " for n in range(size))

    def vectors(size: int, function: str, arguments: str) -> str:
        return f"{arguments}: _vectors_{size}({function}({arguments}))"

    texts = {
        "one_match": f"at, node, i: match({each(attributes, 'spread(at[node, {n}, i])')})",
        "many_matches": f"at, node, k: match({each(attributes, 'load(at, (node, {n}, k))')})",
        "one_edge": f"edges, e, i, j: ({each(edge_size, 'spread(edges[e, {n}, i, j])')})",
        "many_edges": f"edges, e, j, k: ({each(edge_size, 'load(edges, (e, {n}, j, k))')})",
        "guide_of": f"guides, t: ({each(guides, 'spread(guides[t, {n}])')})",
        "edge_of": vectors(edge_size, "edge", "first, second"),
        "opening_y": vectors(y_size, "opening", "pair, first, second"),
        "triplet_y": vectors(y_size, "triplet", "pair, first, second, third, guide"),
        **{f"_vectors_{n}": f"v: ({each(n, 'spread(v[{n}])')})" for n in (edge_size, y_size)},
    }
    for kind, used in zip(("opening", "triplet"), entries, strict=True):
        sums = (f"q[t, {p}, {r}]" + f" + q[t, {r}, {p}]" * (p != r) for p, r in used)
        texts[f"{kind}_form"] = f"q, t: ({''.join(f'{text}, ' for text in sums)})"
        texts[f"{kind}_value"] = f"total, q, y: total{_products(used)}"
    code: dict[str, Any] = {"load": load, "spread": spread, "match": formulas.match}
    code |= {name: inlined(getattr(formulas, name)) for name in ("edge", "opening", "triplet")}
    code |= {name: inlined(eval(f"lambda {text}", code)) for name, text in texts.items()}
    variant = formulas.name and _digest(formulas, repr(texts))
    _CODE[name := variant or uuid.uuid4().hex] = code
    return Prepared(np.empty(0, [(name, np.uint8)]), variant, edge_size)


def _products(entries: Entries) -> str:
    """The terms of yᵀ Q y, in Horner's form."""
    partners: dict[int, list[str]] = {}
    for n, (p, r) in enumerate(entries):
        outer, inner = (r, p) if p == 0 else (p, r)
        partners.setdefault(outer, []).append(f"q[{n}] * y[{inner}]")
    return "".join(f" + y[{p}] * ({' + '.join(terms)})" for p, terms in partners.items())


def _digest(formulas: Formulas, text: str) -> str:
    """It changes with the files of the formulas, and of the functions that those files import."""
    own = formulas.edge, formulas.opening, formulas.triplet
    near = (value for function in own for value in function.__globals__.values())
    paths = {Path(inspect.getfile(f)) for f in (*own, *near) if inspect.isfunction(f)}
    sources = sorted(path.read_bytes() for path in paths if path.is_file())
    return hashlib.sha256(b"".join([f"{formulas.name}{text}".encode(), *sources])).hexdigest()[:16]
