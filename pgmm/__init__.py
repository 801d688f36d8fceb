"""Find structure in unlabelled data, with models that can be read, changed and checked."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgmm.features.errors import InputError, PgmmWarning
    from pgmm.grammar.detection import DetectedObject, Detection, Part, Pose
    from pgmm.grammar.estimator import GrammarModel, load
    from pgmm.grammar.evaluation import evaluate

__version__ = "0.1.0"
__all__ = [
    "DetectedObject",
    "Detection",
    "GrammarModel",
    "InputError",
    "Part",
    "PgmmWarning",
    "Pose",
    "evaluate",
    "load",
]

# Imported on first use, because torch takes seconds and `pgmm --help` should not.
_HOMES = ("features.errors", "grammar.detection", "grammar.estimator", "grammar.evaluation")


def __getattr__(name: str) -> Any:
    if name in ("features", "models", "inference"):
        return import_module(f"pgmm.{name}")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"pgmm.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'pgmm' has no attribute {name!r}")
