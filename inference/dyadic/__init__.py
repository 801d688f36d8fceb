"""Inference for the dyadic models: the collapsing handler, tempered EM, and held-out tuning."""
