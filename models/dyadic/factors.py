"""Factors that a user adds to a dyadic model, written in terms of labels and classes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pgmm.features.tables.table import find_labels


@dataclass(frozen=True, eq=False)
class Labels:
    """Some x or some y. ``index`` holds their positions among the ``labels`` of their table."""

    labels: pd.Index
    index: Tensor

    def map(self, values: Mapping[Hashable, float], default: float = 0.0) -> Tensor:
        """The number that ``values`` gives to each label."""
        positions = find_labels([*values], self.labels)
        table = np.full(len(self.labels) + 1, float(default))  # absent labels go to the last
        table[positions] = [*values.values()]
        return torch.from_numpy(table)[self.index]

    def isin(self, labels: Iterable[Hashable]) -> Tensor:
        """Whether each label is one of these."""
        return self.map(dict.fromkeys([labels] if isinstance(labels, str) else labels, 1)) > 0


@dataclass(frozen=True)
class XFactor:
    """``function(x, k)``: a log potential on an x and its class, where ``-inf`` forbids.

    The aspect model adds it for each observation of x, and the clustering models once.
    """

    function: Callable[[Labels, Tensor], Tensor]


@dataclass(frozen=True)
class YFactor:
    """``function(y, k)``: a log potential on a y and its class, where ``-inf`` forbids.

    The aspect model adds it for each observation of y, and the two-sided model once.
    """

    function: Callable[[Labels, Tensor], Tensor]


@dataclass(frozen=True)
class DyadFactor:
    """``function(x, y, k)``: a log potential on an observation and its aspect."""

    function: Callable[[Labels, Labels, Tensor], Tensor]


DyadicFactor = XFactor | YFactor | DyadFactor


def tabulate(factor: XFactor | YFactor, labels: pd.Index, classes: int) -> Tensor:
    """The factor's value for every label and class."""
    everyone = Labels(labels, torch.arange(len(labels))[:, None])
    values = torch.as_tensor(factor.function(everyone, torch.arange(classes)))
    return values.expand(len(labels), classes)
