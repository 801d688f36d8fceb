"""The built-in background: a density fitted to some generic photos, and the features of others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pgmm.features.attributed import Features
from pgmm.features.pca import Basis
from pgmm.features.photos import PathName
from pgmm.grammar.arrays import background_from, flatten, unflatten
from pgmm.models.grammar.background import Background
from pgmm.storage import read_file, write_file

STEPS_PER_UNIT = 12  # of the 8-bit appearance codes
CREDIT = "Derived from Caltech-101 (Fei-Fei, Andreetto, Ranzato, Perona; CC BY 4.0)"


@dataclass(frozen=True, eq=False)
class GenericBackground:
    """A background density, and photos that it was not fitted to, for calibration."""

    density: Background
    photos: Sequence[Features]

    def save(self, path: PathName, settings: object, basis: Basis) -> None:
        """Write it, with the photos' descriptors quantised in ``basis``."""
        photos = self.photos
        places = [
            np.column_stack([(p.position - p.centre) / p.unit, p.radius / p.unit, p.angle])
            for p in photos
        ]
        codes = STEPS_PER_UNIT * basis.project(np.concatenate([p.descriptor for p in photos]))
        arrays = {
            **flatten("background", self.density),
            **flatten("code_basis", basis),
            "counts": np.array([len(photo) for photo in photos]),
            "places": np.concatenate(places).astype(np.float16),
            "codes": np.rint(codes).clip(-127, 127).astype(np.int8),
        }
        write_file(path, "background", {"extractor": settings, "credit": CREDIT}, arrays)


def generic_path(oriented: bool) -> Path:
    """Where the package keeps the background for SIFT features."""
    name = f"sift-{'oriented' if oriented else 'upright'}.safetensors"
    return Path(__file__).parents[1] / "data" / name


@cache
def generic_background(oriented: bool) -> GenericBackground:
    """Read the built-in background for SIFT features."""
    _, arrays = read_file(generic_path(oriented), "background")
    basis, bounds = unflatten("code_basis", Basis, arrays, np.asarray), arrays["counts"].cumsum()
    descriptors = basis.restore(arrays["codes"] / STEPS_PER_UNIT).astype(np.float32)
    photos = [
        Features(place[:, :2] + 0.5, place[:, 2], place[:, 3], looks, (0, 0, 1, 1), (1, 1))
        for place, looks in zip(
            np.split(arrays["places"].astype(np.float64), bounds[:-1]),
            np.split(descriptors, bounds[:-1]),
            strict=True,
        )
    ]
    return GenericBackground(background_from(arrays), photos)
