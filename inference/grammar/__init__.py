"""Fitting a grammar: its E-step, whole or in shards, and the search for its structure."""
