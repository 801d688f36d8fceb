"""Posteriors for ArviZ, checks on them, and comparisons between them."""

from pgmm.diagnostics.alignment import align
from pgmm.diagnostics.comparison import compare
from pgmm.diagnostics.findings import Finding, review
from pgmm.diagnostics.gathering import diagnose

__all__ = ["Finding", "align", "compare", "diagnose", "review"]
