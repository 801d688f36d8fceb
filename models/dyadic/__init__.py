"""Hofmann and Puzicha's models of co-occurrences."""
