"""Data in: photos to attributed features; tables, text and textures to dyads."""

from pgmm.features.attributed import Extractor, Features
from pgmm.features.dinov2 import Dinov2
from pgmm.features.extraction import extract
from pgmm.features.sift import KadirBradySift
from pgmm.features.table import Table
from pgmm.features.table_input import as_table

__all__ = ["Dinov2", "Extractor", "Features", "KadirBradySift", "Table", "as_table", "extract"]
