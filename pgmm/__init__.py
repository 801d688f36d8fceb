"""Find structure in unlabelled data, with models that can be read, changed and checked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgmm._version import VERSION

if TYPE_CHECKING:
    from pgmm._runtime.errors import InputError, PgmmWarning
    from pgmm._runtime.locks import exclusive
    from pgmm._runtime.work import using
    from pgmm.curation.discovery import Discovery, discover
    from pgmm.curation.export import export
    from pgmm.curation.gallery import gallery
    from pgmm.detection.coco import to_coco
    from pgmm.detection.evaluation import evaluate
    from pgmm.detection.records import DetectedObject, Detection, Part, Pose
    from pgmm.diagnostics import compare, diagnose
    from pgmm.dyads.base import DyadicModel
    from pgmm.dyads.estimators import (
        AspectModel,
        HierarchicalClustering,
        OneSidedClustering,
        TwoSidedClustering,
    )
    from pgmm.features.tables.texts import Text
    from pgmm.grammar.estimator import GrammarModel
    from pgmm.grammar.explanation import Explanation
    from pgmm.grammar.sketch import Node, Sketch
    from pgmm.io.result_files import save
    from pgmm.labels.label import Label
    from pgmm.loading import load
    from pgmm.reports import report
    from pgmm.segmentation.segment import Segmentation, segment

__version__ = VERSION
__all__ = [
    "AspectModel",
    "DetectedObject",
    "Detection",
    "Discovery",
    "DyadicModel",
    "Explanation",
    "GrammarModel",
    "HierarchicalClustering",
    "InputError",
    "Label",
    "Node",
    "OneSidedClustering",
    "Part",
    "PgmmWarning",
    "Pose",
    "Segmentation",
    "Sketch",
    "Text",
    "TwoSidedClustering",
    "compare",
    "diagnose",
    "discover",
    "evaluate",
    "exclusive",
    "export",
    "gallery",
    "load",
    "report",
    "save",
    "segment",
    "to_coco",
    "using",
]

# Imported on first use, because torch takes seconds and `pgmm --help` should not.
_HOMES = {
    "curation.discovery": ("Discovery", "discover"),
    "curation.export": ("export",),
    "curation.gallery": ("gallery",),
    "diagnostics": ("compare", "diagnose"),
    "dyads.base": ("DyadicModel",),
    "dyads.estimators": (
        "AspectModel",
        "HierarchicalClustering",
        "OneSidedClustering",
        "TwoSidedClustering",
    ),
    "_runtime.errors": ("InputError", "PgmmWarning"),
    "_runtime.locks": ("exclusive",),
    "_runtime.work": ("using",),
    "detection.coco": ("to_coco",),
    "detection.records": ("DetectedObject", "Detection", "Part", "Pose"),
    "grammar.estimator": ("GrammarModel",),
    "detection.evaluation": ("evaluate",),
    "grammar.explanation": ("Explanation",),
    "grammar.sketch": ("Node", "Sketch"),
    "io.result_files": ("save",),
    "labels.label": ("Label",),
    "features.tables.texts": ("Text",),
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
