"""Data in: photos to attributed features; tables, text and textures to dyads."""

from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import extract
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.extractors.sift import KadirBradySift
from pgmm.features.tables.inputs import as_table
from pgmm.features.tables.table import Table

__all__ = ["Dinov2", "Extractor", "Features", "KadirBradySift", "Table", "as_table", "extract"]
