"""What a search has accepted so far, on disk, so that an interrupted one goes on from there."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.cache import Store
from pgmm.models.grammar.template import Template

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """A search's saved state, keyed by all that it depends on. Without a store it keeps none."""

    store: Store | None = None
    search: str = ""
    context: str = ""

    def about(self, *causes: str | Tensor) -> "Checkpoint":
        """The checkpoint of a step that also depends on these."""
        if self.store is None:
            return self
        return replace(self, context=digest([self.context, *causes]))

    def read(self) -> tuple[Any, Tensors] | None:
        """Its JSON values and tensors, if it was written."""
        if self.store is None or not (arrays := self.store.read(self.search + self.context)):
            return None
        values = json.loads(arrays.pop("values").tobytes())
        complex_ones = {name for name in arrays if name.endswith("position")}
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return values, tensors | {k: torch.view_as_complex(tensors[k]) for k in complex_ones}

    def write(self, values: Any, tensors: Tensors) -> None:
        """Replace the checkpoint's values and tensors."""
        if self.store is not None:
            arrays = {
                name: (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()
                for name, tensor in tensors.items()
            }
            text = np.frombuffer(json.dumps(values).encode(), np.uint8)
            self.store.write(self.search + self.context, {**arrays, "values": text}, self.search)

    def discard(self) -> None:
        """Remove every checkpoint of the search."""
        if self.store is not None:
            self.store.discard(self.search)


def digest(causes: Iterable[str | Tensor]) -> str:
    """A name that changes with any of them."""
    hashed = hashlib.sha256()
    for cause in causes:
        hashed.update(cause.encode() if isinstance(cause, str) else cause.contiguous().numpy().data)
    return hashed.hexdigest()[:32]


def template_tensors(template: Template) -> Tensors:
    """A template's tensors, by name."""
    return {f"template.{field.name}": getattr(template, field.name) for field in fields(Template)}


def taken_template(tensors: Tensors) -> Template:
    """The reverse, which takes them out of ``tensors``."""
    return Template(*(tensors.pop(f"template.{field.name}") for field in fields(Template)))
