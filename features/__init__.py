"""Data in: photos to attributed features."""

from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import extract
from pgmm.features.sift import KadirBradySift

__all__ = ["Extractor", "Features", "KadirBradySift", "extract"]
