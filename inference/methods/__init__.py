"""Inference as objects: each runs on a problem, and can start from the result of another."""
