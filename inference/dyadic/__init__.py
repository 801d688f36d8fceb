"""Fitting the dyadic models: tempered EM, starts, and held-out tuning."""

from pgmm._moved import old_attributes

globals()["__getattr__"] = old_attributes(__name__)  # out of sight of type checkers
