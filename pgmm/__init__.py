"""Find structure in unlabelled data, with models that can be read, changed and checked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgmm.dyads.estimators import (
        AspectModel,
        HierarchicalClustering,
        OneSidedClustering,
        TwoSidedClustering,
    )
    from pgmm.features.errors import InputError, PgmmWarning
    from pgmm.grammar.detection import DetectedObject, Detection, Part, Pose
    from pgmm.grammar.estimator import GrammarModel
    from pgmm.grammar.evaluation import evaluate
    from pgmm.loading import load
    from pgmm.segmentation.segment import Segmentation, segment

__version__ = "0.1.0"
__all__ = [
    "AspectModel",
    "DetectedObject",
    "Detection",
    "GrammarModel",
    "HierarchicalClustering",
    "InputError",
    "OneSidedClustering",
    "Part",
    "PgmmWarning",
    "Pose",
    "Segmentation",
    "TwoSidedClustering",
    "evaluate",
    "load",
    "segment",
]

# Imported on first use, because torch takes seconds and `pgmm --help` should not.
_HOMES = {
    "dyads.estimators": (
        "AspectModel",
        "HierarchicalClustering",
        "OneSidedClustering",
        "TwoSidedClustering",
    ),
    "features.errors": ("InputError", "PgmmWarning"),
    "grammar.detection": ("DetectedObject", "Detection", "Part", "Pose"),
    "grammar.estimator": ("GrammarModel",),
    "grammar.evaluation": ("evaluate",),
    "loading": ("load",),
    "segmentation.segment": ("Segmentation", "segment"),
}


def __getattr__(name: str) -> Any:
    if name in ("features", "models", "inference"):
        return import_module(f"pgmm.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"pgmm.{home}"), name)
    raise AttributeError(f"module 'pgmm' has no attribute {name!r}")
