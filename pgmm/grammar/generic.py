"""The built-in background: a density fitted to some generic photos, and the features of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pgmm._runtime.files import PathName
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.extractors.sift import KadirBradySift
from pgmm.features.pca import Basis
from pgmm.grammar.arrays import background_from
from pgmm.io.codec import flatten, unflatten
from pgmm.io.storage import read_file, write_file
from pgmm.models.grammar.background import Background

STEPS_PER_UNIT = 12  # of the 8-bit appearance codes
LEVEL = 12  # of a 4-bit entry of a SIFT descriptor
CREDIT = "Derived from Caltech-101 (Fei-Fei, Andreetto, Ranzato, Perona; CC BY 4.0)"


@dataclass(frozen=True, eq=False)
class GenericBackground:
    """A background density, and photos that it was not fitted to, for calibration."""

    density: Background
    photos: Sequence[Features]
    settings: Mapping[str, Any]

    def suits(self, extractor: Extractor) -> bool:
        """Whether it was made with these settings. The same weights may lie anywhere."""
        return all(
            self.settings.get(k) == v for k, v in extractor.settings.items() if k != "weights"
        )

    def save(self, path: PathName, basis: Basis | None) -> None:
        """Write it, with the photos' descriptors quantised in ``basis``, or else to 4 bits."""
        photos = self.photos
        places = [
            np.column_stack([(p.position - p.centre) / p.unit, p.radius / p.unit, p.angle])
            for p in photos
        ]
        arrays = {
            **flatten("background", self.density),
            "counts": np.array([len(photo) for photo in photos]),
            "places": np.concatenate(places).astype(np.float16),
        }
        descriptors = np.concatenate([photo.descriptor for photo in photos])
        if basis:
            codes = np.rint(STEPS_PER_UNIT * basis.project(descriptors)).clip(-127, 127)
            arrays |= flatten("code_basis", basis) | {"codes": codes.astype(np.int8)}
        else:
            levels = np.rint(descriptors / LEVEL).clip(0, 15).astype(np.uint8)
            arrays["levels"] = levels[:, ::2] << 4 | levels[:, 1::2]
        write_file(path, "background", {"extractor": self.settings, "credit": CREDIT}, arrays)


def generic_path(extractor: Extractor) -> Path | None:
    """Where the package keeps the background for this kind of features."""
    if isinstance(extractor, KadirBradySift):
        name = f"sift-{'oriented' if extractor.oriented else 'upright'}"
    elif isinstance(extractor, Dinov2):
        name = "dinov2"
    else:
        return None
    return Path(__file__).parents[1] / "data" / f"{name}.safetensors"


def generic_for(extractor: Extractor, length: int) -> GenericBackground | None:
    """The built-in background for an extractor's descriptors of this length, if there is one."""
    generic = _read(path) if (path := generic_path(extractor)) else None
    return generic if generic and len(generic.density.basis.mean) == length else None


@cache
def _read(path: Path) -> GenericBackground:
    header, arrays = read_file(path, "background")
    bounds = arrays["counts"].cumsum()
    if (levels := arrays.get("levels")) is None:
        basis = Basis(**unflatten("code_basis", arrays, np.asarray))
        descriptors = basis.restore(arrays["codes"] / STEPS_PER_UNIT).astype(np.float32)
    else:
        descriptors = LEVEL * np.stack([levels >> 4, levels & 15], 2).reshape(len(levels), -1)
    photos = [
        Features(place[:, :2] + 0.5, place[:, 2], place[:, 3], looks, (0, 0, 1, 1), (1, 1))
        for place, looks in zip(
            np.split(arrays["places"].astype(np.float64), bounds[:-1]),
            np.split(descriptors, bounds[:-1]),
            strict=True,
        )
    ]
    return GenericBackground(background_from(arrays), photos, header["extractor"])
