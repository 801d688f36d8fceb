"""Posteriors for ArviZ, checks on them, and comparisons between them."""

from pgmm.diagnostics.alignment import align
from pgmm.diagnostics.comparison import compare
from pgmm.diagnostics.finding import Finding
from pgmm.diagnostics.findings import review
from pgmm.diagnostics.gathering import diagnose

__all__ = ["Finding", "align", "compare", "diagnose", "review"]
