"""Find structure in unlabelled data, with models that can be read, changed and checked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgmm._version import VERSION

if TYPE_CHECKING:
    from pgmm.diagnostics import compare, diagnose
    from pgmm.dyads.estimators import (
        AspectModel,
        HierarchicalClustering,
        OneSidedClustering,
        TwoSidedClustering,
    )
    from pgmm.features.errors import InputError, PgmmWarning
    from pgmm.features.resources import using
    from pgmm.grammar.coco import to_coco
    from pgmm.grammar.detection import DetectedObject, Detection, Part, Pose
    from pgmm.grammar.estimator import GrammarModel
    from pgmm.grammar.evaluation import evaluate
    from pgmm.grammar.explanation import Explanation
    from pgmm.grammar.sketch import Node, Sketch
    from pgmm.loading import load
    from pgmm.reports import report
    from pgmm.segmentation.segment import Segmentation, segment

__version__ = VERSION
__all__ = [
    "AspectModel",
    "DetectedObject",
    "Detection",
    "Explanation",
    "GrammarModel",
    "HierarchicalClustering",
    "InputError",
    "Node",
    "OneSidedClustering",
    "Part",
    "PgmmWarning",
    "Pose",
    "Segmentation",
    "Sketch",
    "TwoSidedClustering",
    "compare",
    "diagnose",
    "evaluate",
    "load",
    "report",
    "segment",
    "to_coco",
    "using",
]

# Imported on first use, because torch takes seconds and `pgmm --help` should not.
_HOMES = {
    "diagnostics": ("compare", "diagnose"),
    "dyads.estimators": (
        "AspectModel",
        "HierarchicalClustering",
        "OneSidedClustering",
        "TwoSidedClustering",
    ),
    "features.errors": ("InputError", "PgmmWarning"),
    "features.resources": ("using",),
    "grammar.coco": ("to_coco",),
    "grammar.detection": ("DetectedObject", "Detection", "Part", "Pose"),
    "grammar.estimator": ("GrammarModel",),
    "grammar.evaluation": ("evaluate",),
    "grammar.explanation": ("Explanation",),
    "grammar.sketch": ("Node", "Sketch"),
    "loading": ("load",),
    "reports": ("report",),
    "segmentation.segment": ("Segmentation", "segment"),
}


def __getattr__(name: str) -> Any:
    if name in ("features", "models", "inference", "diagnostics", "plots"):
        return import_module(f"pgmm.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"pgmm.{home}"), name)
    raise AttributeError(f"module 'pgmm' has no attribute {name!r}")
