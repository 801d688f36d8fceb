"""The estimator for objects in photos, and what surrounds it."""

from pgmm._moved import old_attributes

globals()["__getattr__"] = old_attributes(__name__)  # out of sight of type checkers
