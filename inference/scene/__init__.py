"""The guide that proposes objects, and its training."""
