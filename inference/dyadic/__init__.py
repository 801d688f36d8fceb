"""Fitting the dyadic models: tempered EM, starts, and held-out tuning."""
