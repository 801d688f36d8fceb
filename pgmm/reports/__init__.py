"""One HTML file that shows a model, and needs no other file."""

from pgmm.reports.page import report

__all__ = ["report"]
